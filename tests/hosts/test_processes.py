"""Real processes on loopback, joined by JAX's distributed runtime."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxseg
from jaxseg import sharding
from tests import tiny

ROOT = Path(__file__).parents[2]
PATIENCE = 600


@pytest.fixture
def start(shapes):
    started = []

    def start(count, workdir, *settings, devices=1):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        shared = {
            "JAXSEG_COORDINATOR": address,
            "JAX_COORDINATOR_BIND_ADDRESS": address,
            "JAXSEG_PROCESSES": str(count),
            "JAX_NUM_CPU_DEVICES": str(devices),
        }
        hosts = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.tiny", shapes, workdir, *settings],
                env=os.environ | shared | {"JAXSEG_PROCESS_ID": str(index)},
                stdout=subprocess.PIPE,
                text=True,
                cwd=ROOT,
            )
            for index in range(count)
        ]
        started.extend(hosts)
        return hosts

    yield start
    for host in started:
        host.kill()
        host.communicate()


@pytest.fixture(scope="module")
def alone(shapes, tmp_path_factory):
    return tiny.train(shapes, tmp_path_factory.mktemp("alone"))


def statuses(hosts):
    return [host.wait(PATIENCE) for host in hosts]


def wait_for_steps(workdir, hosts):
    deadline, log = time.monotonic() + PATIENCE, workdir / "metrics.jsonl"
    while not (log.exists() and log.read_text().count("\n") >= 2):
        assert time.monotonic() < deadline
        assert all(host.poll() is None for host in hosts)
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("count", "devices", "height_shards"), [(2, 1, 1), (4, 1, 1), (2, 2, 2), (2, 1, 2)]
)
def test_any_topology_gives_the_same_losses_counts_and_masks(
    start, alone, shapes, tmp_path, count, devices, height_shards
):
    hosts = start(count, tmp_path, f"height_shards={height_shards}", devices=devices)
    assert statuses(hosts) == [0] * count
    np.testing.assert_allclose(tiny.logged(tmp_path), tiny.logged(alone.path), rtol=1e-3)
    assert {processes for _, processes in tiny.logged(tmp_path, "processes")} == {count}
    assert len(list(tmp_path.rglob("events.out.*"))) == 1

    predictor = jaxseg.load(alone, model=tiny.network())
    expected = np.zeros((3, 4), int)
    for image in (shapes / "val/images").iterdir():
        truth = np.asarray(Image.open(shapes / "val/masks" / image.name))
        written = np.asarray(Image.open(tmp_path / "masks" / image.name))
        np.add.at(expected, (truth, written), 1)
        assert (written == predictor(image)).mean() > 0.995
    assert json.loads(hosts[0].stdout.read()) == expected.tolist()


def test_sigterm_to_one_host_saves_on_all_and_another_topology_resumes(start, shapes, tmp_path):
    endless = {"steps": 100_000, "schedule": "constant", "warmup": 0, "validate_every": 100_000}
    hosts = start(2, tmp_path / "run", *(f"{name}={value}" for name, value in endless.items()))
    wait_for_steps(tmp_path / "run", hosts)
    hosts[1].send_signal(signal.SIGTERM)
    assert statuses(hosts) == [143, 143]
    saved = jaxseg.Run.open(tmp_path / "run").checkpoints.steps()[-1]
    assert saved == tiny.logged(tmp_path / "run")[-1][0]

    ending = endless | {"steps": saved + 3}
    resumed, whole = (tiny.train(shapes, tmp_path / name, **ending) for name in ("run", "whole"))
    np.testing.assert_allclose(tiny.logged(resumed.path), tiny.logged(whole.path), rtol=2e-2)
    assert [count for _, count in tiny.logged(resumed.path, "processes")] == [2] * saved + [1] * 3


def test_when_a_host_dies_the_other_fails_rather_than_hangs(start, tmp_path):
    hosts = start(2, tmp_path, "steps=100000")
    wait_for_steps(tmp_path, hosts)
    hosts[1].kill()
    assert hosts[0].wait(4 * sharding.HOST_TIMEOUT_SECONDS) != 0


def test_the_launcher_trains_a_real_network_on_two_processes(shapes, tmp_path):
    workdir = tmp_path / 'it\'s a "run"'
    settings = {
        "model.decoder": "deeplabv3plus",
        "model.decoder_channels": 16,
        "model.weights": "none",
        "train.steps": 2,
        "train.batch_size": 2,
        "train.log_every": 1,
        "data.resize": "none",
    }
    words = ["--data", shapes, "--workdir", workdir, "--json"]
    words += [f"--config.{name}={value}" for name, value in settings.items()]
    done = subprocess.run(
        [ROOT / "launch/local.sh", "2", *words],
        env=os.environ | {"PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    )
    assert json.loads(done.stdout)["images"] == 5
    assert tiny.logged(workdir, "processes") == [(1, 2), (2, 2)]
    assert (workdir / "report.html").exists()
