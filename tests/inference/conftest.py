import pytest

from jaxseg import models
from jaxseg.main import main
from tests.inference import nets


@pytest.fixture(scope="session")
def colour_runs(tmp_path_factory):
    """A run that picks the brightest band, and one that names the bands the other way round."""
    folder = tmp_path_factory.mktemp("runs")
    return (
        nets.save_run(folder / "forwards", nets.brightest()),
        nets.save_run(folder / "backwards", nets.brightest((2, 1, 0))),
    )


@pytest.fixture
def command(monkeypatch, capsys):
    """The command line, on runs of `nets.brightest`. Gives the status and both streams."""
    monkeypatch.setattr(models, "from_config", lambda *_, **__: nets.brightest())

    def command(*words):
        status = main(list(map(str, words)))
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def predict(command, colour_runs):
    def predict(source, out, *words, run=colour_runs[0]):
        return command("predict", run, "--input", source, "--out", out, *words)

    return predict
