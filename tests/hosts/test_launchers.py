"""The cluster scripts, against stand-ins that run each remote command here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = ["train", "--data", "gs://a b/it's", '--workdir="$HOME" `x` \\ é;*', "", "two\nlines"]

RECORD = f"""#!{sys.executable}
import json, os, subprocess, sys
from pathlib import Path
home, words = Path(os.environ["HOME"]), sys.argv[1:]
with open(home / (Path(sys.argv[0]).name + ".log"), "a") as log:
    print(json.dumps([os.environ.get("JAXSEG_CLUSTER"), *words]), file=log)
"""
PYTHON = f"""{RECORD}
if (home / "preempt").exists():
    (home / "preempt").unlink()
    (home / "state").write_text("SUSPENDED")
    sys.exit(255)
sys.exit(int(os.environ.get("JOB_STATUS", 0)))
"""
GCLOUD = f"""{RECORD}
import shutil
verb, state = words[3], home / "state"
flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
required = {{
    "create": {{"--node-id", "--accelerator-type", "--runtime-version"}},
    "describe": {{"--format"}},
    "delete": {{"--force", "--quiet"}},
    "scp": {{"--worker"}},
    "ssh": {{"--worker", "--command"}},
}}[verb]
assert flags.keys() - {{"--spot"}} == required | {{"--zone"}}, flags
assert state.exists() != (verb == "create")
if verb == "create":
    state.write_text("WAITING_FOR_RESOURCES")
elif verb == "describe":
    print(now := state.read_text())
    state.write_text("ACTIVE" if now == "WAITING_FOR_RESOURCES" else now)
elif verb == "delete":
    state.unlink()
elif verb == "scp":
    shutil.copy(words[4], home / words[5].partition(":")[2])
else:
    assert state.read_text() == "ACTIVE"
    sys.exit(subprocess.call(["bash", "-c", flags["--command"]], cwd=home))
"""
SRUN = f"""{RECORD}
while words[0].startswith("--"):
    words.pop(0)
os.execvp(words[0], words)
"""


@pytest.fixture
def launch(tmp_path):
    programs = {
        "bin/gcloud": GCLOUD,
        "bin/srun": SRUN,
        "bin/python3": RECORD,
        "bin/pkill": RECORD,
        "jaxseg/.venv/bin/python": PYTHON,
    }
    for name, source in programs.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
        (tmp_path / name).chmod(0o755)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.defpath}"}
    environment |= {"TPU_NAME": "pod", "ZONE": "zone-a", "POLL_SECONDS": "0"}

    def launch(script, *words, **more):
        return subprocess.run(
            [LAUNCH / script, *words], env=environment | more, timeout=120
        ).returncode

    return launch


def calls(home, program):
    return [json.loads(line) for line in (home / f"{program}.log").read_text().splitlines()]


def test_a_tpu_slice_from_creation_to_deletion(launch, tmp_path):
    assert launch("tpu.sh", "create", SPOT="1") == launch("tpu.sh", "install") == 0
    assert "--spot" in calls(tmp_path, "gcloud")[0]
    assert (tmp_path / "jaxseg/pyproject.toml").exists()
    assert calls(tmp_path, "python3")[-1][-1] == ".[tpu]"
    assert launch("tpu.sh", "run", *AWKWARD) == launch("tpu.sh", "stop") == 0
    assert calls(tmp_path, "python") == [["gcetpu", "-m", "jaxseg.main", *AWKWARD]]
    assert calls(tmp_path, "pkill")[0][1] == "-TERM"
    assert launch("tpu.sh", "delete") == 0
    assert not (tmp_path / "state").exists()
    assert launch("tpu.sh", "destroy") == 2


def test_a_preempted_slice_is_asked_for_again(launch, tmp_path):
    (tmp_path / "preempt").touch()
    assert launch("tpu.sh", "keep", *AWKWARD) == 0
    verbs = [call[4] for call in calls(tmp_path, "gcloud")]
    assert [verb for verb in verbs if verb in ("create", "delete")] == [
        "create",
        "delete",
        "create",
    ]
    assert [call[3:] for call in calls(tmp_path, "python")] == [AWKWARD] * 2


@pytest.mark.parametrize(("state", "status"), [("WAITING_FOR_RESOURCES", 0), ("FAILED", 1)])
def test_keep_takes_up_an_earlier_request(launch, tmp_path, state, status):
    (tmp_path / "state").write_text(state)
    assert launch("tpu.sh", "keep", "train") == status
    assert "create" not in [call[4] for call in calls(tmp_path, "gcloud")]


def test_a_failing_command_is_not_run_again(launch, tmp_path):
    assert launch("tpu.sh", "keep", "train", JOB_STATUS="2") == 2
    assert len(calls(tmp_path, "python")) == 1


def test_slurm_passes_arguments_intact(launch, tmp_path):
    assert launch("slurm.sh", *AWKWARD, SLURM_CPUS_PER_TASK="8") == 0
    assert calls(tmp_path, "srun")[0][1:3] == ["--kill-on-bad-exit=1", "--cpus-per-task=8"]
    assert calls(tmp_path, "python3") == [["slurm", "-m", "jaxseg.main", *AWKWARD]]
