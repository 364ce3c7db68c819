"""Kills a training run at random moments, and checks that it ends exactly as an unbroken one does.

python tools/faults.py [--kills 20] [--processes 1] [--seed 0]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from etils import epath

import jaxseg
from jaxseg.runs.log import read_log

CHECKPOINT_EVERY = 2
STEPS_PER_KILL = 6


def start(workdir: Path, steps: int, processes: int) -> subprocess.Popen:
    settings = {
        "train.steps": steps,
        "train.batch_size": 4,
        "train.crop": 32,
        "train.log_every": 1,
        "train.checkpoint_every": CHECKPOINT_EVERY,
    }
    words = ["--config", "quickstart", "--workdir", str(workdir)]
    words += [f"--config.{name}={value}" for name, value in settings.items()]
    launcher = [str(Path(__file__).parents[1] / "launch/local.sh"), str(processes)]
    program = launcher if processes > 1 else [sys.executable, "-m", "jaxseg.main"]
    with open(workdir.with_suffix(".log"), "a") as log:
        environment = os.environ | {"PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"}
        return subprocess.Popen(
            program + words, env=environment, stdout=log, stderr=log, process_group=0
        )


def wait_for_a_moment(job: subprocess.Popen, workdir: Path, rng: random.Random) -> None:
    """Start-up takes most of a job's time, so most kills wait for a new checkpoint first."""
    if rng.random() < 0.2:
        time.sleep(rng.uniform(0, 8))
        return
    before = latest_checkpoint(workdir)
    while job.poll() is None and latest_checkpoint(workdir) == before:
        time.sleep(0.02)
    time.sleep(rng.uniform(0, 0.5))


def latest_checkpoint(workdir: Path) -> int:
    return max(
        (int(it.parent.name) for it in workdir.glob("checkpoints/*/progress.json")), default=0
    )


def losses(workdir: Path) -> list[tuple[int, float]]:
    return [
        (line["step"], line["loss"]) for line in read_log(epath.Path(workdir)) if "loss" in line
    ]


def is_saving(workdir: Path) -> bool:
    return any(not (it / "progress.json").exists() for it in workdir.glob("checkpoints/*"))


def finish(job: subprocess.Popen, workdir: Path) -> None:
    if job.wait():
        sys.exit(workdir.with_suffix(".log").read_text()[-3000:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, steps = random.Random(args.seed), STEPS_PER_KILL * args.kills + 6
    with tempfile.TemporaryDirectory() as folder:
        whole, broken = Path(folder, "whole"), Path(folder, "broken")
        finish(start(whole, steps, args.processes), whole)
        for kill in range(1, args.kills + 1):
            job = start(broken, steps, args.processes)
            wait_for_a_moment(job, broken, rng)
            if job.poll() is not None:
                finish(job, broken)
                sys.exit(f"The run ended before kill {kill}. Try another --seed.")
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()
            print(f"kill {kill}: step {len(losses(broken))}" + ", in a save" * is_saving(broken))
        finish(start(broken, steps, args.processes), broken)
        np.testing.assert_equal(losses(broken), losses(whole))
        final = (jaxseg.Run.open(it).checkpoints.read(steps, "model") for it in (broken, whole))
        np.testing.assert_equal(*final)
    print(f"After {args.kills} kills, all {steps} losses and the final model are identical.")


if __name__ == "__main__":
    main()
