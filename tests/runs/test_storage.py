import json
import resource
import signal
import threading

import numpy as np
import pytest
from etils import epath
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from jaxseg import Run, UserError
from jaxseg.config import Config
from jaxseg.data import Schema
from jaxseg.runs import lock, log
from jaxseg.runs.checkpoints import Checkpoints, Progress
from tests import tiny


def save(checkpoints, step, score=None, size=100):
    values = np.random.default_rng(step).random(size, np.float32)
    checkpoints.save(Progress(step=step, score=score), model={"a.weight": values})
    checkpoints.wait()
    return values


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(epath.Path(tmp_path))


def test_the_best_and_the_latest_two_are_kept(checkpoints):
    for step, score in enumerate([0.1, 0.9, None, 0.5, 0.2, None], 1):
        save(checkpoints, step, score)
    assert checkpoints.steps() == [2, 5, 6]
    assert checkpoints.best().step == 2


def test_a_half_written_checkpoint_does_not_count_and_is_replaced(checkpoints):
    save(checkpoints, 1)
    save(checkpoints, 2)
    (checkpoints.folder / "2/progress.json").unlink()
    assert checkpoints.recover() == 1
    values = save(checkpoints, 2, size=7)
    np.testing.assert_array_equal(checkpoints.read(2, "model")["a.weight"], values)


@pytest.mark.parametrize(("first", "second"), [("plain", "rate[0.1]"), ("rate[0.1]", "plain")])
def test_brackets_in_a_folders_name_are_no_pattern(tmp_path, first, second):
    values = save(Checkpoints(epath.Path(tmp_path / first)), 1)
    moved = Checkpoints(epath.Path((tmp_path / first).rename(tmp_path / second)))
    np.testing.assert_array_equal(moved.read(moved.best().step, "model")["a.weight"], values)


def test_one_flipped_bit_is_noticed(checkpoints, tmp_path):
    save(checkpoints, 1, size=100_000)
    largest = max(tmp_path.rglob("d/*"), key=lambda file: file.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        checkpoints.recover()
    assert checkpoints.steps() == [1]


def test_a_write_that_the_system_refuses_loses_no_earlier_checkpoint(checkpoints):
    values = save(checkpoints, 1)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(UserError, match="disk space"):
            save(checkpoints, 2, size=2**20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert checkpoints.steps() == [1]
    np.testing.assert_array_equal(checkpoints.read(1, "model")["a.weight"], values)


def test_a_run_reads_back_as_written_and_a_newer_format_is_refused(tmp_path):
    schema = Schema(classes=("<a>", "é"), mean=(1.0,), std=(2.0,), colours=((1, 2, 3), (4, 5, 6)))
    config = Config(seed=4)
    config.data.mask_values = {"0": "none"}
    run = Run(epath.Path(tmp_path), config, schema, "abc", ((3, 4),))
    run.write(["digest"])
    assert Run.open(tmp_path) == run
    assert run.trained_on() == {"digest"}
    stored = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade jaxseg"):
        Run.open(tmp_path)


@pytest.mark.parametrize("remote", [False, True])
def test_a_resumed_log_holds_each_step_once(tmp_path, monkeypatch, remote):
    monkeypatch.setattr(log, "is_remote", lambda _: remote)
    killed = log.Log(epath.Path(tmp_path), 0)
    for step in (1, 2, 3):
        killed.write(step, loss=9)
    killed.flush()
    with open(tmp_path / "metrics.jsonl", "a") as file:
        file.write('{"ste')
    resumed = log.Log(epath.Path(tmp_path), 1)
    resumed.write(2, loss=0.5)
    resumed.flush()
    assert tiny.logged(tmp_path) == [(1, 9), (2, 0.5)]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/loss")
    assert [(event.step, event.value) for event in events] == [(1, 9), (2, 0.5)]


def test_an_object_store_lease_refuses_a_live_job_and_outlasts_a_dead_one(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "is_remote", lambda _: True)
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.3)
    (tmp_path / ".lock").write_text("left by a killed job")
    threads = threading.active_count()
    with lock.exclusive(tmp_path), pytest.raises(UserError, match="Another job"):
        lock.exclusive(tmp_path).__enter__()
    assert not (tmp_path / ".lock").exists()
    assert threading.active_count() <= threads
