"""The manual's commands, Python and links, and the notebook."""

import ast
import importlib
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

import jaxseg
from jaxseg import cli
from jaxseg.cli import options
from jaxseg.config.loading import checked
from jaxseg.main import main
from tests import tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIGS = sorted(ROOT.glob("configs/*.py"))


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(file):
    text = file.read_text() if file in CONFIGS else "".join(blocks(file, "sh|bash"))
    text = re.sub(r"\[(--.*?)\]", r"\1", text.replace("\\\n", " ")).replace("$fold", "0")
    return [shlex.split(line, comments=True) for line in re.findall(r"^ *jaxseg (.*)", text, re.M)]


@pytest.mark.parametrize("file", PAGES + CONFIGS, ids=lambda file: file.name)
def test_commands_name_options_configs_and_settings_that_exist(file, monkeypatch):
    parsed = []
    for module in (ROOT / "jaxseg/cli").glob("[!_]*.py"):
        command = importlib.import_module(f"jaxseg.cli.{module.stem}")
        monkeypatch.setattr(command, "run", parsed.append, raising=False)
    for words in commands(file):
        assert cli.run(words) == 0
    for args in parsed:
        named = getattr(args, "config", None)
        assert checked(
            jaxseg.load_config(named) if named else jaxseg.Config(), options.changes(args)
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_names_what_exists(page):
    for node in ast.walk(ast.parse("\n".join(blocks(page, "python")))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxseg"):
            module = importlib.import_module(node.module)
            assert all(hasattr(module, alias.name) for alias in node.names)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "jaxseg":
            assert node.attr in dir(jaxseg) or importlib.import_module(f"jaxseg.{node.attr}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w-]", "", it.lower().replace(" ", "-")) for it in headings
            ]


def test_the_readmes_walk_through_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_shapes(tmp_path / "roads")
    (tmp_path / "frames").symlink_to(tmp_path / "roads/val/images")
    briefly = ["--config.train.steps=2", "--config.train.batch_size=2"]
    for words in commands(ROOT / "README.md"):
        if words[0] == "train":
            words += [*briefly, "--config.model.weights=none"]
        assert main(words) == 0
    assert (
        len(list(tmp_path.glob("masks/*.png"))) == len(list(tmp_path.glob("masks/anomaly/*"))) == 5
    )
    assert (tmp_path / "roads_torch/model.safetensors").exists()


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((ROOT / "docs/tour.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    Path("tour.py").write_text(code.replace("steps = 300", "steps = 100"))
    names = runpy.run_path("tour.py")
    results = names["run"].results()
    assert results["miou"] > 0.6 and results["anomaly"]["max_logit"]["auroc"] > 0.9
    assert names["agreement"] > 0.999
