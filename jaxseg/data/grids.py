"""The GeoTIFF tags that place a raster on the ground."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_TAGS = {  # Each field's code and type.
    "scale": (33550, "d"),
    "tie_points": (33922, "d"),
    "matrix": (34264, "d"),
    "keys": (34735, "H"),
    "numbers": (34736, "d"),
    "text": (34737, "s"),
}
GRID_TAGS = tuple(code for code, _ in _TAGS.values())


@dataclass(frozen=True)
class Grid:
    scale: tuple[float, ...] | None
    tie_points: tuple[float, ...] | None
    """Six numbers each: a column, row and height, and the point on the ground that is there."""
    matrix: tuple[float, ...] | None
    keys: tuple[int, ...] | None
    """With `numbers` and `text`, the coordinate system."""
    numbers: tuple[float, ...] | None
    text: str | None = field(compare=False)

    @classmethod
    def of(cls, page: Any) -> "Grid | None":
        """From a tifffile page, which gives one number bare and very many as an array."""
        found = {name: page.tags.valueof(code) for name, (code, _) in _TAGS.items()}
        for name, value in found.items():
            if name != "text" and value is not None:
                found[name] = tuple(np.ravel(value).tolist())
        return cls(**found) if found["scale"] or found["tie_points"] or found["matrix"] else None

    def shifted(self, top: int, left: int) -> "Grid":
        """The grid of the part that starts at this pixel."""
        if self.matrix:
            matrix = np.reshape(self.matrix, (4, 4))
            matrix[:, 3] = matrix @ (left, top, 0, 1)
            return replace(self, matrix=tuple(matrix.ravel().tolist()))
        points = np.reshape(self.tie_points or (), (-1, 6))
        if self.scale:
            points[:, 3:5] += (left * self.scale[0], -top * self.scale[1])
        else:
            points[:, :2] -= (left, top)
        return replace(self, tie_points=tuple(points.ravel().tolist()) or None)

    def tags(self) -> list[tuple[Any, ...]]:
        """As tifffile's `extratags`."""
        values = {name: getattr(self, name) for name in _TAGS}
        values["text"] = self.text and self.text.encode()
        return [(*_TAGS[name], len(each), each, True) for name, each in values.items() if each]
