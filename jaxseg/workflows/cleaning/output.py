"""The cleaned data set: folders of images and masks, as `jaxseg convert` writes them."""

import csv
import io
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from etils import epath
from tqdm.auto import tqdm

from jaxseg.config import DataConfig
from jaxseg.data import IGNORE, Example, Schema
from jaxseg.data.catalogue import Item
from jaxseg.data.conversion import checked_ids, distinct_names, write_example
from jaxseg.data.encoding import encode_mask, image_file
from jaxseg.data.folds import BY_FOLDER, PSEUDO_FOLDER
from jaxseg.data.formats.class_lists import write_class_list
from jaxseg.data.formats.listing import list_tree
from jaxseg.data.labels import LabelMap
from jaxseg.data.parallel import in_threads
from jaxseg.data.pixels import Layout
from jaxseg.data.splits import ItemSplit
from jaxseg.data.survey import Reader, Task
from jaxseg.errors import UserError
from jaxseg.files import write_atomically
from jaxseg.inference import Prediction, Predictor
from jaxseg.workflows.cleaning.subsets import Member

logger = logging.getLogger(__name__)

_SEAL = ".written"


def check_replaceable(folder: epath.Path) -> None:
    """Raises unless `folder` is absent, or as an earlier cleaning left it."""
    if not folder.exists():
        return
    if not (folder / _SEAL).exists() or (folder / _SEAL).read_text() != _digest(folder):
        raise UserError(
            f"{folder} holds files that `jaxseg clean` did not write, and would be replaced. "
            "Move it away, or pass another --out."
        )


def _digest(folder: epath.Path) -> str:
    tree, digest = list_tree(folder), xxhash.xxh3_64()
    for below, name in tree.files(""):
        file = epath.Path(tree.path(below, name))
        is_image = below.split("/")[1:2] == ["images"]
        digest.update(ascii((below, name, file.stat().length)).encode())
        digest.update(b"" if is_image else file.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Output:
    """A data set under construction in a hidden folder, which `finish` moves into place."""

    folder: epath.Path
    config: DataConfig
    schema: Schema

    @property
    def _partial(self) -> epath.Path:
        return self.folder.with_name(f".{self.folder.name}.partial")

    def start(self) -> None:
        self._partial.rmtree(missing_ok=True)
        write_class_list(self._partial, replace(LabelMap.of(self.schema), colours=self._colours))

    @property
    def _colours(self) -> tuple[tuple[int, int, int], ...]:
        has_all = len(self.schema.colours) == len(LabelMap.of(self.schema).classes)
        return self.schema.colours if has_all else ()

    def keep(self, split: str, items: Sequence[Item]) -> None:
        """Writes images with their own labels, those of held-out classes among them."""
        reader, labels = Reader.of(self.config), LabelMap.of(self.schema)

        def write(item: Item) -> None:
            marks = reader.marks(item)
            assert marks is not None
            self._write(split, item.name, item, checked_ids(marks, labels))

        list(in_threads(write, items, "Writing"))

    def pseudo_label(self, items: Sequence[Item], teacher: Predictor, confidence: float) -> int:
        """Writes training images with the teacher's labels. Returns how many it could read."""
        reader = replace(
            Reader.of(self.config), layout=Layout(self.schema.bands, self.schema.dtype)
        )
        images = ItemSplit(
            [Task(item) for item in items], reader, LabelMap.of(self.schema).targets()
        )
        names, ids = distinct_names(images.names), np.array([*self.schema.output_ids, IGNORE])

        def write(index: int, _: Example, prediction: Prediction) -> float:
            assert prediction.probabilities is not None
            sure = prediction.probabilities.max(-1) >= confidence
            mask = np.where(sure, ids[prediction.mask], IGNORE)
            self._write("train", f"{PSEUDO_FOLDER}/{names[index]}", items[index], mask)
            return float(sure.mean())

        def skip(error: UserError) -> None:
            logger.warning("Not pseudo-labelled: %s", error)

        done = teacher.map(images, write, probabilities=True, on_unreadable=skip)
        shares = list(tqdm(done, "Labelling", len(items), leave=False, delay=1, disable=None))
        if shares:
            logger.info("The model was sure of %.0f%% of their pixels.", 100 * np.mean(shares))
        return len(shares)

    def note_groups(self, splits: Mapping[str, Sequence[Member]]) -> None:
        """Carries the `group_by` column over, so that the same config can fold the new set."""
        if self.config.group_by in (None, BY_FOLDER):
            return
        text = io.StringIO()
        rows = [
            (f"{split}/{it.item.name}", "'" * it.group.startswith(tuple("=+-@")) + it.group)
            for split, members in splits.items()
            for it in members
        ]
        csv.writer(text).writerows([("image", self.config.group_by), *rows])
        write_atomically(self._partial / "metadata.csv", os.fsencode(text.getvalue()))

    def finish(self) -> None:
        write_atomically(self._partial / _SEAL, _digest(self._partial))
        check_replaceable(self.folder)
        self.folder.rmtree(missing_ok=True)
        self._partial.replace(self.folder)

    def _write(self, split: str, name: str, item: Item, ids: np.ndarray) -> None:
        layout = Layout(self.schema.bands, self.schema.dtype) if self.config.bands else None
        classes = len(self.schema.labels["classes"])
        mask = encode_mask(ids, classes, self._colours)
        write_example(self._partial / split, name, *image_file(item, layout), mask)
