"""Where the data is and how to read it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(kw_only=True, slots=True)
class DataConfig:
    path: str | None = None
    """The data set: a folder, a file or `tfds:NAME`. `--data` sets it."""
    resize: int | Literal["auto", "none"] = "auto"
    """The working resolution: each image's longer side is scaled to this. `none` keeps pixels."""
    classes: tuple[str, ...] = ()
    """Class names in id order, where the data has none."""
    anomaly_classes: tuple[str, ...] = ()
    """Classes that the loss ignores and evaluation treats as anomalies."""
    validation_share: float = 0.1
    """The share of images set aside when the data has no validation split."""
