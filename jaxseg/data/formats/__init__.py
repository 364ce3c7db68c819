"""Recognises a data set's format, and lists what it holds."""

from dataclasses import replace
from typing import Any

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import Catalogue
from jaxseg.data.formats import arrays, benchmarks, class_lists, folders, listing
from jaxseg.errors import UserError


def open_catalogue(config: DataConfig, source: Any = None) -> Catalogue:
    if source is not None:
        return arrays.read_source(source, config)
    if not config.path:
        raise UserError("No data was given. Pass --data PATH.")
    tree = listing.list_tree(config.path)
    for read in (
        benchmarks.read_streethazards,
        benchmarks.read_cityscapes,
        benchmarks.read_voc,
        benchmarks.read_cloud_cover,
    ):
        if catalogue := read(tree, config):
            return catalogue
    return replace(
        folders.pair(*folders.sort_files(tree), config), classes=class_lists.find_class_list(tree)
    )
