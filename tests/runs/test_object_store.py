"""Runs and data on gs:// paths, against a bucket in memory."""

import io
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from etils import epath
from etils.epath import backend, gpath

import jaxseg
from jaxseg.runs import checkpoints
from tests import tiny


class Bucket(fsspec.AbstractFileSystem):
    """Whole objects by name. As in the real thing, there are no folders and no appending."""

    protocol, cachable = "gs", False

    def __init__(self):
        super().__init__()
        self.objects = {}

    def ls(self, path, detail=True, **_):
        path, found = self._strip_protocol(path), {}
        for name, content in list(self.objects.items()):
            if f"{name}/".startswith(f"{path}/"):
                child = "/".join(name.split("/")[: path.count("/") + 2])
                kind = "file" if child == name else "directory"
                found[child] = {"name": child, "type": kind, "size": len(content)}
        return list(found.values() if detail else found)

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            self.info(path)
            return io.BytesIO(self.objects[path])
        assert mode == "wb"
        upload = io.BytesIO()
        upload.close = lambda: self.objects.update({path: upload.getvalue()})
        return upload

    def _rm(self, path):
        self.objects.pop(path, None)


def save(folder, arrays):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "arrays.npz").open("wb") as file:
        np.savez(file, **arrays)


def restore(folder):
    return dict(np.load(io.BytesIO((folder / "arrays.npz").read_bytes())))


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """Orbax has a client of its own, so it is replaced too."""
    bucket = Bucket()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(type(backend.fsspec_backend), "fs", lambda *_: bucket)
    orbax = SimpleNamespace(save=save, restore=restore)
    monkeypatch.setattr(checkpoints, "_orbax", lambda folder: orbax)
    return bucket


def test_a_run_in_a_bucket_trains_resumes_and_predicts_as_on_a_disk(bucket, shapes, tmp_path):
    for file in shapes.rglob("*.*"):
        bucket.objects[f"stand-in/data/{file.relative_to(shapes)}"] = file.read_bytes()
    data, run = "gs://stand-in/data", epath.Path("gs://stand-in/run")
    settings = {"schedule": "constant", "checkpoint_every": 1}
    tiny.train(data, run, steps=3, **settings)
    results = tiny.train(data, run, report=True, **settings).results()
    jaxseg.predict(run, input=f"{data}/val/images", out=run / "masks", model=tiny.network())
    assert not list(tmp_path.iterdir())
    for name in ("checkpoints/6/model/arrays.npz", "report.html", "masks/4.png"):
        assert f"stand-in/run/{name}" in bucket.objects
    assert jaxseg.evaluate(run, data=data, model=tiny.network()) == results
    assert tiny.logged(run) == tiny.logged(tiny.train(shapes, tmp_path / "run", **settings).path)
