import os
import subprocess
import sys
from pathlib import Path


def test_a_mistake_that_every_host_meets_is_printed_once(tmp_path):
    launcher = Path(__file__).parents[2] / "launch/local.sh"
    done = subprocess.run(
        [launcher, "2", "--data", tmp_path / "absent", "--workdir", tmp_path / "run"],
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("absent does not exist")) == (2, 1)
