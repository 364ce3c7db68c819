"""The train step and its arguments as shapes. As a script, it lists the step's collectives."""

import json
import re
import sys

import jax
import numpy as np

from jaxseg import models, sharding
from jaxseg.config import Config, override
from jaxseg.data import Schema
from jaxseg.data.augment import draw
from jaxseg.data.batches import Batch
from jaxseg.data.outliers import make_stock
from jaxseg.training.planning import settled
from jaxseg.training.state import initial_state
from jaxseg.training.step import Constants, Controls, make_step


def abstract_step(config, mesh, dtype):
    classes = 2 if config.model.single_logit else 13
    config = settled(config, mesh.size, classes, 3)
    train, schema = config.train, Schema(classes=("",) * classes, mean=(0,) * 3, std=(1,) * 3)
    model = models.from_config(config.model, classes, dtype=dtype, remat=train.remat, abstract=True)
    shape = (train.batch_size, train.crop + 8, train.crop + 24)
    sizes = np.tile(shape[1:], (shape[0], 1))
    stock = make_stock(config.augment.outliers, schema, 0) if config.augment.outliers else None
    batch = Batch(
        jax.ShapeDtypeStruct((*shape, 3), np.uint8),
        jax.ShapeDtypeStruct(shape, np.int8),
        draw(config.augment, np.random.default_rng(0), sizes, train.crop, schema, stock),
    )
    arguments = (
        initial_state(model, train),
        batch,
        Constants.of(config, schema, np.ones(classes)),
        Controls(np.float32(0), np.float32(0), np.zeros(2, np.uint32)),
        np.zeros(mesh.size, bool),
    )
    shapes = jax.tree.map(lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype), arguments)
    return make_step(model, train, mesh), shapes


if __name__ == "__main__":
    config = override(Config(), json.loads(sys.argv[1]))
    step, shapes = abstract_step(config, sharding.make_mesh(config.train.height_shards), "float32")
    program = step.lower(*shapes).compile({"xla_backend_optimization_level": 0}).as_text()
    kinds = "all-gather|all-to-all|all-reduce|collective-permute"
    print(json.dumps(re.findall(rf"= (.*?) ({kinds})(?:-start)?\(", program)))
