"""How a predictor sees images. `load`, `predict`, `evaluate` and `tune` take these by keyword."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from jaxseg.errors import UserError
from jaxseg.inference.canvas import SMALLEST_TILE, STRIDE, Tile
from jaxseg.inference.views import views_of

_SCALES = 1 / 8, 4
_LONGEST_SIDE = 16384


@dataclass(frozen=True, kw_only=True)
class Settings:
    tta: str = "none"
    """The views to average over: `none`, `hflip`, `flips` or `d4`."""
    scales: Sequence[float] = (1.0,)
    """Each view is shown at each of these multiples of the working size."""
    weights: Sequence[float] | None = None
    """One for each model. By default they are equal."""
    postprocess: str | None = None
    """Steps such as `close:3,min_area:150`, or `none`. By default, what `tune` stored."""
    resize: int | Literal["auto", "run", "none"] = "auto"
    """The working resolution. `auto` is the run's, but maps keep the scale of training."""
    tile: Tile = "auto"
    """The side of the tiles for a larger image. With `none`, each runs whole and unpadded."""
    height_shards: int = 1
    """The number of devices that share each image's rows."""

    def __post_init__(self) -> None:
        views_of(self.tta)
        if not len(self.scales) or not all(_SCALES[0] <= it <= _SCALES[1] for it in self.scales):
            raise UserError("--scales takes numbers from 0.125 to 4, such as 0.75,1,1.25.")
        if self.weights is not None and not all(0 < it < math.inf for it in self.weights):
            raise UserError("--weights takes a positive number for each model, such as 2,1,1.")
        if self.resize not in ("auto", "run", "none") and not _is_length(self.resize, 1):
            raise UserError(f"--resize takes auto, run, none or a length up to {_LONGEST_SIDE}.")
        if self.tile not in ("auto", "none") and not _is_length(self.tile, SMALLEST_TILE, STRIDE):
            raise UserError(
                f"--tile takes auto, none or a multiple of {STRIDE} "
                f"from {SMALLEST_TILE} to {_LONGEST_SIDE}."
            )
        if self.height_shards < 1:
            raise UserError("--height-shards takes a number of devices, 1 or more.")

    def shares(self, models: int) -> list[float]:
        weights = [1.0] * models if self.weights is None else list(self.weights)
        if len(weights) != models:
            raise UserError(f"--weights has {len(weights)} numbers for {models} models.")
        return [weight / sum(weights) for weight in weights]

    def resolution(self, trained_at: int | None) -> int | None:
        if isinstance(self.resize, int):
            return self.resize
        return None if self.resize == "none" else trained_at

    def identity(self) -> dict[str, Any]:
        """The settings that a fit depends on, weights aside. Defaults are left out."""
        changed = {"scales": sorted(map(float, self.scales))} if tuple(self.scales) != (1,) else {}
        resized = {} if self.resize in ("auto", "run") else {"resize": self.resize}
        return {"tta": self.tta, **changed, **resized}


def _is_length(value: Any, least: int, multiple: int = 1) -> bool:
    return isinstance(value, int) and least <= value <= _LONGEST_SIDE and value % multiple == 0
