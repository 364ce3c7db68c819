"""A data set and a network small enough to train in a second.

As a script it is one host of a job: tiny.py DATA WORKDIR [NAME=VALUE...]
"""

import json
import sys

import jax
import numpy as np
from flax import nnx
from PIL import Image

import jaxseg
from jaxseg.config import Config, override
from jaxseg.models.layers import conv_norm

CLASSES = ("ground", "red", "blue")


class Encoder(nnx.Module):
    channels, strides = (8,), (2,)

    def __init__(self, bands):
        self.stem = conv_norm(bands, 8, 3, stride=2)

    def __call__(self, images):
        return [self.stem(images)]


class Decoder(nnx.Module):
    channels = 8

    def __init__(self, encoder):
        self.mix = conv_norm(8, 8, 3)

    def __call__(self, features):
        return self.mix(features[-1])


def network(classes=3):
    return jaxseg.build(Encoder, Decoder, classes)


def draw(rng, size):
    image, mask = rng.integers(60, 140, (*size, 3), np.uint8), np.zeros(size, np.uint8)
    for label, colour in ((1, (230, 30, 30)), (2, (30, 30, 230))):
        top, left = rng.integers(0, np.array(size) - 14)
        image[top : top + 14, left : left + 14] = colour
        mask[top : top + 14, left : left + 14] = label
    return image, mask


def write_shapes(folder):
    rng = np.random.default_rng(0)
    for split, count in (("train", 10), ("val", 5)):
        for index in range(count):
            pair = draw(rng, ((40, 48), (48, 36))[index % 2])
            for kind, pixels in zip(("images", "masks"), pair, strict=True):
                (folder / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / split / kind / f"{index}.png")
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    return folder


def config(data, **changes):
    """`changes` name the fields of `train`, or others by their dotted names."""
    settings = {"steps": 6, "batch_size": 4, "crop": 32, "log_every": 1, "learning_rate": 0.02}
    settings |= {"data.path": data, "data.resize": "none"} | changes
    return override(Config(), {"train." * ("." not in k) + k: v for k, v in settings.items()})


def train(data, workdir, report=False, **changes):
    return jaxseg.train(config(data, **changes), workdir, model=network(), report=report)


def logged(workdir, key="loss"):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line[key]) for line in lines if key in line]


def weights(run, step=None):
    checkpoints = jaxseg.Run.open(run).checkpoints
    return checkpoints.read(step or checkpoints.steps()[-1], "model")


if __name__ == "__main__":
    from jaxseg.evaluation import measure
    from jaxseg.evaluation.measuring import open_data
    from jaxseg.ops.runtime import start_runtime

    start_runtime()
    data, workdir, *settings = sys.argv[1:]
    run = train(data, workdir, **dict(setting.split("=") for setting in settings))
    predictor = jaxseg.load(run, model=network())
    evaluation = measure(predictor, open_data([run], data).examples, (), label=None)
    jaxseg.predict(run, input=f"{data}/val/images", out=f"{workdir}/masks", model=network())
    if jax.process_index() == 0:
        print(json.dumps(evaluation.confusion.tolist()))
