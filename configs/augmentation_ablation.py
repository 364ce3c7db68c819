"""What each augmentation adds to the StreetHazards recipe, each on top of those before it.

    jaxseg sweep --config augmentation_ablation [--data DIR]

docs/sweeps.md has the table of a small run on CamVid.
"""

from jaxseg.config import Config, load_config, override

ADDED = {
    "none": {"augment.scale": (1.0, 1.0), "augment.horizontal_flip": False},
    "scale": {"augment.scale": (0.5, 2.0)},
    "rotation": {"augment.rotation": 10.0},
    "flip": {"augment.horizontal_flip": True},
    "colour": {"augment.colour": (0.3, 0.3, 0.3, 0.1)},
}


def get_config() -> dict[str, Config]:
    config, variants = load_config("streethazards"), {}
    for name, changes in ADDED.items():
        config = variants[name] = override(config, changes)
    return variants
