import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from jax.sharding import AbstractMesh

from jaxseg import sharding
from jaxseg.config import Config, load_config
from tests.hosts.lowering import abstract_step

ROOT = Path(__file__).parents[2]


def shipped_steps():
    """Each distinct program of the shipped configs. Numbers are data to a step."""
    programs = {}
    for file in sorted((ROOT / "configs").glob("*.py"), reverse=True):
        loaded = load_config(file)
        for name, config in ({"": loaded} if isinstance(loaded, Config) else loaded).items():
            train = config.train
            key = repr((config.model, train.crop, train.loss, train.optimizer))
            programs.setdefault(key, pytest.param(config, id=f"{file.stem} {name}".strip()))
    return list(programs.values())


@pytest.mark.parametrize("config", shipped_steps())
def test_a_shipped_config_lowers_for_256_tpus(config):
    mesh = AbstractMesh((256, 1), sharding.AXES, sharding.AXIS_TYPES)
    step, shapes = abstract_step(config, mesh, "bfloat16")
    exported = jax.export.export(step, platforms=["tpu"])(*shapes)
    assert (exported.platforms, exported.nr_devices) == (("tpu",), 256)


@pytest.mark.parametrize(
    "changes",
    [
        {"model.decoder": "unet", "augment.copy_paste": 0.5},
        {"model.decoder": "unet", "train.height_shards": 2},
        {"model.decoder": "deeplabv3plus"},
        {
            "model.decoder": "deeplabv3plus",
            "model.atrous_rates": "3,6,12",
            "train.height_shards": 2,
        },
    ],
    ids=lambda changes: " ".join(map(str, changes.values())),
)
def test_a_step_on_eight_devices_gathers_nothing(changes):
    settings = {"model.encoder": "resnet18", "train.crop": 128, "train.batch_size": 8} | changes
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.hosts.lowering", json.dumps(settings)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "8"},
        cwd=ROOT,
    )
    collectives = json.loads(printed)
    assert any(kind == "all-reduce" for _, kind in collectives)
    assert [it for it in collectives if it[1] in ("all-gather", "all-to-all")] == []


def test_split_rows_give_the_unsplit_results():
    command = [sys.executable, "-m", "tests.hosts.split_rows"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    assert subprocess.run(command, env=environment, cwd=ROOT).returncode == 0
