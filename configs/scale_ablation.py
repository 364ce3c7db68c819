"""The range of the multi-scale crop in the StreetHazards recipe.

    jaxseg sweep --config scale_ablation [--data DIR]

A window never exceeds its frame, which caps the upper end: at 1.4 for 720 rows and a crop of 512.
"""

from jaxseg.config import Config, load_config, override

RANGES = ((0.5, 2.0), (0.5, 1.5), (0.9, 1.1), (0.75, 1.25), (0.7, 2.0), (0.3, 3.0), (0.4, 2.5))


def get_config() -> dict[str, Config]:
    base = load_config("streethazards")
    return {
        f"{low}_to_{high}": override(base, {"augment.scale": (low, high)}) for low, high in RANGES
    }
