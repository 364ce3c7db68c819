"""Where the data is and how to read it."""

from dataclasses import dataclass, field
from typing import Literal

from jaxseg.config.limits import bounded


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
    ignore_classes: tuple[str, ...] = ()
    """Classes that are neither trained on nor scored."""
    validation_share: float = 0.1
    """The share of images set aside when the data has no validation split."""
    split_seed: int = 0
    """Chooses those images, and the folds. It is not `seed`, so that an ensemble's runs agree."""
    fold: int | None = bounded(None, 0)
    """Validate on this fold of the training images, counted from 0, and train on the others."""
    folds: int | None = bounded(None, 2, 1000)
    """How many folds there are: by default 5, and 3 in `jaxseg clean`."""
    group_by: str | None = None
    """A column of `metadata`, or `folder`. Images that share its value stay in one fold."""
    metadata: str | None = None
    """A CSV table with a row for each image. By default, those in the data's top folder."""
    split: Literal["auto", "train", "validation", "test", "all"] = "auto"
    """What to evaluate. `auto` is test, else validation, else what the run did not train on."""

    images: str | None = None
    """The image folder or a pattern such as `{split}/photos/*.jpg`, below `path`."""
    masks: str | None = None
    """The mask folder, a pattern such as `{split}/drawn/*_v2.png`, or one file of annotations."""
    bands: tuple[str, ...] = ()
    """Names for the bands in file order, or a choice among the bands that files name."""
    label_property: str | None = None
    """The attribute of GeoJSON or GeoPackage polygons that holds their class."""
    image_feature: str | None = None
    """The feature of a record that holds the image, where its name is unusual."""
    mask_feature: str | None = None
    """The feature of a record that holds the mask, where its name is unusual."""

    mask_encoding: Literal["auto", "ids", "distinct", "binary", "colours", "anomalies"] = "auto"
    """`ids`: values are class ids, and 255 is ignored. `distinct`: each value is a class.
    `binary`: zero against the rest. `colours`: read palettes by colour, not by index.
    `anomalies`: zero is any known class, and the rest are anomalies."""
    mask_values: dict[str, str] = field(default_factory=dict)
    """The class of each mask value or colour: `0=soil,128=ignore,#00ff00=crop`."""
    snap_to: tuple[str, ...] = ()
    """For JPEG or antialiased masks, the values or colours they were drawn with: `0,255`."""

    allow_unlabelled: bool = False
    """Treat an image whose mask is missing as unlabelled, rather than stop."""
    skip_problems: bool = False
    """Leave out the files that `jaxseg inspect` finds fault with, rather than stop."""
    cache_gb: float | None = bounded(None, 0)
    """Memory for decoded images, beyond which they go to disk. By default 40% of what is free."""
    mirror: str | None = None
    """The URL of a folder that holds the StreetHazards archives, in place of the authors' site."""
