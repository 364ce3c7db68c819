import subprocess
import sys

import pytest

from jaxseg import cli
from jaxseg.config import Config, load_config, override
from jaxseg.config.loading import checked
from jaxseg.main import main

WATCH_JAX = (
    "import sys; from jaxseg.main import main\ntry: main()\nfinally: print('jax' in sys.modules)"
)


@pytest.mark.parametrize(
    "words",
    [
        ["--help"],
        ["--data", "x", "--config.train.stpes=5"],
        ["--config", "quickstart", "--config.model.encoder=resnet43"],
        *([command, "--help"] for command in cli.COMMANDS),
    ],
    ids=" ".join,
)
def test_help_and_mistakes_are_answered_before_jax_loads(words):
    done = subprocess.run([sys.executable, "-c", WATCH_JAX, *words], capture_output=True, text=True)
    assert done.stdout.endswith("False\n")
    assert "usage:" in done.stdout or "Did you mean" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train", "--data PATH"),
        ("train --dta x", "Did you mean '--data'?"),
        ("--data x --config.train.stpes=5", "Did you mean 'train.steps'?"),
        ("--data x --config.steps=5", "Did you mean 'train.steps'?"),
        ("--data x --config.train.steps=many", "train.steps must be a whole number"),
        ("--data x --config.train.steps=0", "train.steps must be at least 1"),
        ("--data x --config.train.steps", "needs a value"),
        ("--data x --config.train.learning_rate=nan", "must be finite"),
        ("--data x --config.augment.scale=1", "2-item"),
        ("--data x --config.train.optimizer=lion", "adam or adamw"),
        ("--config quickstrat", "Did you mean 'quickstart'?"),
        ("--config nowhere/mine.py", "no config file nowhere/mine.py"),
        ("--data nowhere", "nowhere does not exist"),
        ("evaluate nowhere", "not a run folder"),
        ("evaluate run --config.train.steps=5", "--config.train.steps"),
        ("predict run", "--input"),
        ("plan --slice v7x-8", "chip"),
    ],
)
def test_a_mistake_gets_a_short_message(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert len(err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_a_broken_config_file_is_named(tmp_path, capsys):
    file = tmp_path / "mine.py"
    file.write_text("import jaxseg\ndef get_config():\n    jaxseg.Config().train.stpes = 1")
    assert main(["--config", str(file)]) == 2
    assert "stpes" in capsys.readouterr().err


def test_epochs_on_the_command_line_replace_a_configs_steps():
    train = checked(load_config("quickstart"), {"train.epochs": "3"}).train
    assert (train.steps, train.epochs) == (None, 3)


def test_text_becomes_typed_settings():
    text = {
        "train.loss": "focal, dice",
        "train.remat": "True",
        "train.steps": "1e3",
        "train.patience": "none",
        "model.weights": "none",
        "data.resize": "512",
        "data.mask_values": "0=soil,255=crop",
    }
    config = override(Config(), text)
    assert (config.train.loss, config.train.remat) == (("focal", "dice"), True)
    assert (config.train.steps, config.train.patience) == (1000, None)
    assert (config.model.weights, config.data.resize) == ("none", 512)
    assert config.data.mask_values == {"0": "soil", "255": "crop"}
