"""Settings for segmentation by k-means."""

from dataclasses import dataclass
from typing import Literal

from jaxseg.config.limits import bounded


@dataclass(kw_only=True, slots=True)
class ClusterConfig:
    k: int | Literal["auto"] = bounded(14, 1, 255)
    """The number of clusters. `auto` asks the gap statistic."""
    max_k: int = bounded(20, 2, 255)
    """The largest K for which the gap statistic is computed."""
    restarts: int = bounded(10, 1, 1000)
    distance: Literal["euclidean", "cosine"] = "euclidean"
    space: Literal["auto", "rgb", "hsv", "hsi"] = "auto"
    """`rgb` takes any number of bands as they are. `auto` is `hsv` for three bands, else `rgb`."""
    stretch: bool = False
    """Apply the decorrelation stretch."""
    position: float = bounded(0.5, 0, 1000)
    """The weight of x and y, where colour has weight 1."""
    blur: float | Literal["auto"] = bounded("auto", 0, 500)
    """The Gaussian's σ in pixels. `auto` is 7 for each 1,300 pixels of the longer side."""
    classes: tuple[str, ...] = ()
    """Class names in id order, background first. Without them, the mask holds cluster numbers."""
    postprocess: str = "auto"
    """Steps for a mask of classes. `auto` fills holes and opens, in proportion to the picture."""
    seed: int = bounded(0, 0)
