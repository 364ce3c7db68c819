"""Splits that are given as lists of names: train.txt, val.txt and test.txt."""

import posixpath

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import SPLITS, UNSPLIT, Catalogue, Item
from jaxseg.data.formats import folders
from jaxseg.data.formats.listing import Tree, one_spelling, read_lines
from jaxseg.data.problems import Problem


def split_by_lists(catalogue: Catalogue, tree: Tree, folder: str, config: DataConfig) -> None:
    """Moves the items that the lists in `folder` name into those splits."""
    files = {
        folders.SPLIT_WORDS[stem]: tree.path(folder, name)
        for name in reversed(tree.folders[folder])  # So that train.txt wins over trainval.txt.
        if (stem := name.lower().removesuffix(".txt")) in folders.SPLIT_WORDS
    }
    listed: set[str] = set()
    for split in filter(files.__contains__, reversed(SPLITS)):
        chosen = _listed_items(files[split], catalogue)
        if files[split].lower().endswith("trainval.txt"):
            chosen = [item for item in chosen if item.name not in listed]
        if any(item.label_file for item in chosen) and not config.allow_unlabelled:
            reason = "is unpaired: its mask is missing, so it is unlabelled."
            lone = [item.file for item in chosen if not item.label_file]
            catalogue.problems += [Problem(file, reason, fatal=False) for file in lone]
        catalogue.splits[split] = chosen
        listed.update(item.name for item in chosen)
    rest = [item for item in catalogue.items(UNSPLIT) if item.name not in listed]
    if catalogue.splits.get("train"):
        reason = "is in no split's list, so it is not used."
        catalogue.problems += [
            Problem(item.file, reason, False) for item in rest if item.label_file
        ]
        rest = [item for item in rest if not item.label_file]
    catalogue.splits[UNSPLIT] = rest


def _listed_items(file: str, catalogue: Catalogue) -> list[Item]:
    items = {item.name: item for item in catalogue.items(UNSPLIT)}
    respelt = {one_spelling(name): item for name, item in items.items()}
    found = {}
    for line in filter(None, map(str.strip, read_lines(file))):
        if item := _named_item(line, items):
            found[item.name] = item
        elif item := _named_item(one_spelling(line).replace('"', ""), respelt):
            found[item.name], catalogue.has_loose_lists = item, True
        else:
            reason = f"lists {line!r}, but there is no such image."
            catalogue.problems.append(Problem(file, reason, fatal=False))
    return list(found.values())


def _named_item(line: str, items: dict[str, Item]) -> Item | None:
    """A line is a name or a path, perhaps followed by the mask's."""
    for text in (line, line.split()[0], line.split(",")[0]):
        folder, _, name = text.replace("\\", "/").rpartition("/")
        group = folders.place_of(folder.lstrip("./")).group
        for stem in (name, posixpath.splitext(name)[0]):
            if item := items.get(posixpath.join(group, stem)) or items.get(stem):
                return item
    return None
