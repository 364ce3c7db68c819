"""Synthetic street scenes for the quickstart, with unknown objects in the test split."""

import io

import cv2
import numpy as np
from etils import epath
from jaxtyping import Float, UInt8
from PIL import Image

from jaxseg.data.pictures import ANOMALY_COLOUR
from jaxseg.files import write_atomically

PATH = "synthetic"
"""The `data.path` that asks training to draw these."""
COLOURS = {
    "sky": (120, 170, 225),
    "building": (110, 100, 100),
    "tree": (90, 150, 60),
    "sidewalk": (215, 170, 205),
    "road": (128, 64, 128),
    "road line": (245, 230, 120),
    "car": (20, 30, 150),
    "anomaly": ANOMALY_COLOUR,
}
"""Of each class in masks and reports."""
CLASSES = tuple(COLOURS)
SPLITS = {"train": 160, "val": 16, "test": 24}

_HEIGHT, _WIDTH = 96, 128
_FINE = 2  # Drawn at this many times the size, so that edges blend as a camera's do.
_WALLS = ((172, 120, 98), (196, 178, 150), (140, 132, 128), (158, 96, 80), (206, 198, 186))
_PAINTS = ((186, 40, 40), (40, 70, 170), (226, 226, 230), (32, 34, 40))
_UNKNOWN_PAINTS = ((250, 60, 220), (250, 150, 20), (150, 60, 240), (240, 230, 30), (30, 240, 190))

Colour = tuple[int, int, int]


def write_scenes(folder: epath.Path) -> None:
    """Writes the same images and masks every time, unless `folder` already has them all."""
    if (folder / "classes.txt").exists():
        return
    for number, (split, count) in enumerate(SPLITS.items()):
        for index in range(count):
            pair = draw_scene(np.random.default_rng((number, index)), unknown=split == "test")
            for kind, pixels in zip(("images", "masks"), pair, strict=True):
                buffer = io.BytesIO()
                Image.fromarray(pixels).save(buffer, "png")
                path = folder / split / kind / f"synthetic_{index:03}.png"
                write_atomically(path, buffer.getvalue())
    lines = (f"{name} {red} {green} {blue}\n" for name, (red, green, blue) in COLOURS.items())
    write_atomically(folder / "classes.txt", "".join(lines))


def draw_scene(
    rng: np.random.Generator, *, unknown: bool
) -> tuple[UInt8[np.ndarray, "height width 3"], UInt8[np.ndarray, "height width"]]:
    scene = _Scene(rng)
    scene.street()
    for x in rng.uniform(0, 1, rng.integers(2, 5)):
        if abs(x - scene.vanishing) > 0.14:
            scene.tree(x)
    for depth in np.sort(rng.uniform(0.3, 0.9, rng.integers(1, 4))):
        scene.car(depth)
    if unknown:
        scene.unknown_object(rng.uniform(0.55, 0.9))
    image = cv2.resize(scene.image, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA)
    image = image * rng.uniform(0.85, 1.1) + rng.normal(0, 3, image.shape)
    return image.clip(0, 255).astype(np.uint8), scene.mask[::_FINE, ::_FINE].copy()


class _Scene:
    """Places are shares of the width and height. Depth runs from 0 at the horizon to 1."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.horizon, self.vanishing = rng.uniform(0.42, 0.52), rng.uniform(0.38, 0.62)
        self.mask = np.zeros((_HEIGHT * _FINE, _WIDTH * _FINE), np.uint8)
        sky = np.linspace((96, 150, 225), (300, 290, 270), len(self.mask)).clip(0, 255)
        self.image = np.repeat(sky[:, None], self.mask.shape[1], axis=1).astype(np.uint8)

    def fill(self, name: str, colour: Colour, corners: Float[np.ndarray, "corners 2"]) -> None:
        points = [np.round(corners * self.mask.shape[::-1]).astype(np.int32)]
        cv2.fillPoly(self.image, points, (colour + self.rng.normal(0, 5, 3)).tolist())
        cv2.fillPoly(self.mask, points, (CLASSES.index(name),))

    def box(self, name: str, colour: Colour, x: float, base: float, w: float, h: float) -> None:
        unit = np.array([(-0.5, 0), (-0.5, -1), (0.5, -1), (0.5, 0)])
        self.fill(name, colour, unit * (w, h) + (x, base))

    def blob(self, name: str, colour: Colour, x: float, y: float, radii: np.ndarray) -> None:
        angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
        unit = np.stack([np.cos(angles), np.sin(angles) * _WIDTH / _HEIGHT], axis=1)
        self.fill(name, colour, unit * radii[:, None] + (x, y))

    def ground(self, across: float, depth: float) -> tuple[float, float]:
        x = self.vanishing + (0.5 + across - self.vanishing) * depth
        return x, self.horizon + (1 - self.horizon) * depth

    def strip(self, name: str, colour: Colour, half_width: float, near: float, far: float) -> None:
        ends = ((-half_width, far), (half_width, far), (half_width, near), (-half_width, near))
        self.fill(name, colour, np.array([self.ground(*end) for end in ends]))

    def pick(self, colours: tuple[Colour, ...]) -> Colour:
        return colours[self.rng.integers(len(colours))]

    def street(self) -> None:
        for x in self.rng.uniform(0, 1, 9):
            width, height = self.rng.uniform(0.1, 0.2), 0.06 + abs(x - self.vanishing) * 0.65
            self.box("building", self.pick(_WALLS), x, self.horizon, width, height)
            for base in np.arange(self.horizon - 0.03, self.horizon - height + 0.04, -0.07):
                for side in (-0.22, 0.22):
                    self.box("building", (72, 80, 96), x + side * width, base, width / 5, 0.03)
        self.box("sidewalk", (168, 162, 154), 0.5, 1, 1, 1 - self.horizon)
        self.strip("road", (84, 84, 90), self.rng.uniform(0.55, 0.75), 1, 0)
        for far in np.arange(self.rng.uniform(0.05, 0.3), 1, 0.3):
            self.strip("road line", (236, 232, 210), 0.03, far + 0.19, far)

    def tree(self, x: float) -> None:
        size, base = self.rng.uniform(0.05, 0.09), self.horizon + 0.04
        self.box("tree", (84, 62, 42), x, base, size / 3, 2 * size)
        self.blob(
            "tree", (58, 122, 54), x, base - 2.2 * size, self.rng.uniform(0.8, 1.1, 14) * size
        )

    def car(self, depth: float) -> None:
        x, base = self.ground(self.rng.choice((-1, 1)) * self.rng.uniform(0.22, 0.36), depth)
        size, paint = 0.3 * depth, self.pick(_PAINTS)
        for side in (-0.34, 0.34):
            self.box("car", (20, 20, 22), x + side * size, base, 0.2 * size, 0.2 * size)
        self.box("car", paint, x, base - 0.14 * size, size, 0.45 * size)
        self.box("car", paint, x, base - 0.58 * size, 0.76 * size, 0.36 * size)
        self.box("car", (120, 150, 172), x, base - 0.62 * size, 0.62 * size, 0.25 * size)

    def unknown_object(self, depth: float) -> None:
        x, base = self.ground(self.rng.uniform(-0.4, 0.4), depth)
        size = 0.13 * depth
        radii = self.rng.uniform(0.65, 1.1, self.rng.integers(5, 11)) * size
        self.blob("anomaly", self.pick(_UNKNOWN_PAINTS), x, base - size, radii)
        self.blob("anomaly", self.pick(_UNKNOWN_PAINTS), x, base - size, radii / 2)
