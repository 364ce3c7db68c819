"""The one example type that leaves every data format, and what its numbers mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Int16, Num

IGNORE = -1
"""The label of a pixel that is neither trained on nor scored."""
ANOMALY = -2
"""The label of a pixel that is not trained on, and is scored as an unknown object."""
KNOWN = -3
"""In a set that marks only anomalies, the label of the other pixels: no anomaly, class untold."""
OUTLIER = -4
"""The label of an object that augmentation pasted in, for the model to learn to doubt."""


@dataclass(frozen=True)
class Example:
    name: str
    """The image's path below its image folder, without the suffix. Unique within a split."""
    image: Num[np.ndarray, "height width bands"]
    """Pixel values as stored, in the schema's band order. Always finite."""
    mask: Int16[np.ndarray, "height width"] | None = None
    """Class ids, `IGNORE`, `ANOMALY` or `KNOWN`. None for an unlabelled image."""
    valid: Bool[np.ndarray, "height width"] | None = None
    """False where the image has no data. None when it has data everywhere."""

    def filled(self, mean: Sequence[float]) -> Num[np.ndarray, "height width bands"]:
        """The image as a network gets it, with each band's mean where there is no data."""
        if self.valid is None:
            return self.image
        image = self.image.copy()
        image[~self.valid] = np.array(mean).astype(image.dtype)
        return image


class Split(Protocol):
    """Examples with random access, which makes it a Grain source. Safe to read from threads."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def sizes(self) -> Sequence[tuple[int, int]]:
        """Each image's height and width, known without decoding it."""
        ...

    @property
    def has_anomalies(self) -> bool: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Example: ...


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What a run remembers of its data. `config.json` holds these fields as they are."""

    classes: tuple[str, ...]
    """The names of the classes that the model predicts, in id order."""
    bands: tuple[str, ...] = ("red", "green", "blue")
    dtype: str = "uint8"
    mean: tuple[float, ...]
    """Per band, in stored pixel values. The model sees `(image - mean) / std`."""
    std: tuple[float, ...]
    resize: int | None = None
    """The working resolution: the length that an image's longer side is scaled to."""
    colours: tuple[tuple[int, int, int], ...] = ()
    """One for each class, where the data has its own."""
    labels: dict[str, Any] = field(default_factory=dict)
    """How values in mask files map to classes."""
    block: int = 1024
    """Where pixels are kept, images over twice this long were cut into blocks up to this long."""

    @property
    def output_ids(self) -> tuple[int, ...]:
        """The id in a mask file of each predicted class: its place among all the data's classes.

        Holding a class out therefore leaves the ids of the others as they were.
        """
        ids = {name: index for index, name in enumerate(self.labels.get("classes", ()))}
        if not ids.keys() >= set(self.classes):
            return tuple(range(len(self.classes)))
        return tuple(ids[name] for name in self.classes)
