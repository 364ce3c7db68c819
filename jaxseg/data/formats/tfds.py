"""Data sets that TensorFlow Datasets has prepared, read from their files."""

import collections
import os
import posixpath
import re
from dataclasses import dataclass
from typing import Any

from etils import epath

from jaxseg.config import DataConfig
from jaxseg.data import standard_classes
from jaxseg.data.catalogue import UNSPLIT, Catalogue
from jaxseg.data.formats import records
from jaxseg.data.formats.arrays import SourceItem, choose_feature
from jaxseg.data.formats.class_lists import find_class_list
from jaxseg.data.formats.folders import place_of
from jaxseg.data.formats.listing import Tree, list_tree, read_json
from jaxseg.data.problems import blame
from jaxseg.errors import UserError
from jaxseg.files import matching

INFO = "dataset_info.json"


def data_folder() -> str:
    return os.path.expanduser(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def open_tfds(name: str, config: DataConfig) -> Catalogue:
    """`name` is `NAME[/CONFIG][:VERSION]`. Only StreetHazards is ever downloaded."""
    folder = _find(name)
    if folder is None and name == "streethazards":
        from jaxseg.data.formats.streethazards import prepare

        folder = prepare(data_folder(), config.mirror)
    if folder is None:
        raise UserError(
            f"No prepared TFDS data set {name!r} is in {data_folder()}. Prepare it with "
            f"`tfds build {name} --file_format=array_record`, or set TFDS_DATA_DIR."
        )
    return read_tfds(list_tree(folder), config)


def _find(name: str) -> str | None:
    name, _, version = name.partition(":")
    root = epath.Path(data_folder()) / name
    found = [
        path.parent
        for depth in ("*", "*/*")
        for path in matching(root, f"{depth}/{INFO}")
        if re.fullmatch(r"\d+\.\d+\.\d+", path.parent.name) and path.parent.match(version or "*")
    ]
    if len(configs := sorted({path.parent.name for path in found})) > 1:
        raise UserError(
            f"{name} has several configs. Pass tfds:{name}/ and one of {', '.join(configs)}."
        )
    latest = max(found, key=lambda path: [*map(int, path.name.split("."))], default=None)
    return latest and os.fspath(latest)


@dataclass(frozen=True)
class _Tensors:
    """Records whose shapes and types only TFDS's own description of the features tells."""

    records: Any
    features: Any

    def __getitem__(self, index: int) -> dict[str, Any]:
        with blame(f"{self.records.file}[{index}]", "a TFDS example"):
            return self.features.deserialize_example_np(self.records[index])


def read_tfds(tree: Tree, config: DataConfig) -> Catalogue:
    with blame(tree.root, "a TFDS data set"):
        info = read_json(tree.path("", INFO))
        features = _tensor_features(tree, config)
        has_names = info["name"] == "streethazards" and "metadata.json" in tree.folders[""]
        names = read_json(tree.path("", "metadata.json")) if has_names else {}
        splits = [split["name"] for split in info["splits"]]
    classes = standard_classes.STREETHAZARDS if has_names else find_class_list(tree)
    catalogue = Catalogue("tfds", collections.defaultdict(list), classes)
    for split in splits:
        target = place_of(split).split
        if target != UNSPLIT and place_of(split).group:  # Such as Cityscapes' train_extra.
            target = UNSPLIT if target == "train" else target
        items, prefix = catalogue.splits[target], f"{info['name']}-{split}."
        for name in tree.folders[""]:
            if name.startswith(prefix) and records.record_kind(name):
                file = records.open_records(tree.path("", name))
                catalogue.problems += filter(None, [file.problem])
                source = _Tensors(file, features) if features else records.Examples(file, config)
                for index in range(len(file)):
                    number = len(items)
                    stem = names[split][number] if names else posixpath.join(split, f"{number:06d}")
                    items.append(SourceItem(stem, source, index, file.file, config))
    if not catalogue.items():
        raise UserError(f"{tree.root} has no TFRecord or ArrayRecord files with examples.")
    return catalogue


def _tensor_features(tree: Tree, config: DataConfig) -> Any:
    """None when image and mask are files' bytes, which keep their palettes if we decode them."""
    described = read_json(tree.path("", "features.json"))["featuresDict"]["features"]
    if config.image_feature or config.mask_feature:
        described = {
            name: None for name in (config.image_feature, config.mask_feature) if name
        } | described
    chosen = [
        described.get(choose_feature(described, config, kind, tree.root))
        for kind in ("image", "mask")
    ]
    if all(
        each is None or each.get("image", {}).get("dtype") in ("uint8", "uint16") for each in chosen
    ):
        return None
    import tensorflow_datasets as tfds

    return tfds.features.FeatureConnector.from_config(tree.root)
