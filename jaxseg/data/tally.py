"""The values in all of a data set's masks, and the signs that they were blended."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, field

from jaxseg.data.marks import colour_of
from jaxseg.data.problems import MAX_CLASSES
from jaxseg.data.survey import MaskFacts


@dataclass
class Tally:
    pixels: collections.Counter[int] = field(default_factory=collections.Counter)
    solid: collections.Counter[int] = field(default_factory=collections.Counter)
    files: collections.Counter[int] = field(default_factory=collections.Counter)
    first_file: dict[int, str] = field(default_factory=dict)
    palette: dict[int, int] = field(default_factory=dict)
    no_data: set[int] = field(default_factory=set)
    lossy_file: str | None = None
    palette_clash: str | None = None
    one_beside_255: bool = False

    @classmethod
    def of(cls, masks: Iterable[tuple[str, MaskFacts]]) -> "Tally":
        tally = cls()
        index_of_colour: dict[int, int] = {}
        for file, mask in masks:
            for key, count, solid in zip(mask.keys, mask.counts, mask.solid, strict=True):
                if key >= 0 and (key in tally.pixels or len(tally.pixels) < 64 * MAX_CLASSES):
                    tally.pixels[key] += count
                    tally.solid[key] += solid
                    tally.files[key] += 1
                    tally.first_file.setdefault(key, file)
            for key, colour in zip(mask.keys, mask.palette, strict=False):
                recoloured = tally.palette.setdefault(key, colour) != colour
                moved = index_of_colour.setdefault(colour, key) != key
                if recoloured and (moved or mask.compact):
                    tally.palette_clash = tally.palette_clash or file
            if mask.no_data is not None:
                tally.no_data.add(mask.no_data)
            tally.lossy_file = tally.lossy_file or (file if mask.lossy else None)
            tally.one_beside_255 |= 1 in mask.keys and 255 in mask.keys
        return tally

    @property
    def keys(self) -> list[int]:
        return sorted(self.pixels)

    @property
    def second_value(self) -> int | None:
        """Of masks that hold only 0 and one other value, and perhaps 255 for what is ignored."""
        keys = [key for key in self.keys if key != 255 or len(self.pixels) == 2]
        return keys[1] if len(keys) == 2 and keys[0] == 0 else None

    def blended_keys(self) -> list[int]:
        """Values that occur only along edges, if there are enough to show antialiasing."""
        if any(255 < key < 65535 for key in self.pixels):  # 16-bit ids, which no editor blends.
            return []
        thin = [key for key, count in self.pixels.items() if self.solid[key] < 0.2 * count]
        share = sum(self.pixels[key] for key in thin) / max(self.pixels.total(), 1)
        return thin if len(thin) >= 3 and share < 0.4 else []

    def peaks(self) -> list[int]:
        """The values that blended masks were likely drawn with: common, solid and far apart."""
        reach = 24 if max(self.pixels) >= 64 else 0
        peaks: list[int] = []
        for key, count in self.solid.most_common(1024):
            distances = (
                max(abs(a - b) for a, b in zip(colour_of(key), colour_of(peak), strict=True))
                for peak in peaks
            )
            if count > 0.002 * self.solid.total() and all(
                distance > reach for distance in distances
            ):
                peaks.append(key)
        return sorted(peaks)
