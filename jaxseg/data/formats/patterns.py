"""`data.images` and `data.masks`: any arrangement that the usual names do not cover."""

import posixpath
import re

from jaxseg.data.catalogue import UNSPLIT
from jaxseg.data.formats import folders
from jaxseg.data.formats.folders import File
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree, list_tree
from jaxseg.errors import UserError

_WILDCARDS = {
    "{split}": f"(?P<split>{'|'.join(folders.SPLIT_WORDS)})",
    "**/": "((?:[^/]+/)*)",
    "*": "([^/]*)",
}


def matching(tree: Tree, pattern: str, option: str) -> list[File]:
    """The images that fit, each named by what the pattern's stars stand for."""
    pattern = pattern.replace("\\", "/").rstrip("/")
    tree, pattern = rooted(tree, pattern)
    is_folder = not pattern.lower().endswith(("*", *IMAGE_SUFFIXES))
    expression = _expression(posixpath.normpath(f"{pattern}/**/*") if is_folder else pattern)
    found = []
    for folder in tree.folders:
        for stem, paths in folders.images_in(tree, folder):
            relative = posixpath.join(folder, posixpath.basename(paths[0])) if stem else folder
            if match := expression.fullmatch(relative):
                found.append(_file(match, stem, paths))
            elif not stem:  # Masks may be named like bands by chance, so try them one by one.
                matches = {path: expression.fullmatch(path[len(tree.root) + 1 :]) for path in paths}
                found += [_file(match, "_", (path,)) for path, match in matches.items() if match]
    if not found:
        raise UserError(f"data.{option} is {pattern!r}, which matches no image in {tree.root}.")
    return found


def rooted(tree: Tree, pattern: str) -> tuple[Tree, str]:
    """Lists another folder, for a pattern that points outside the tree."""
    if not pattern.startswith(("/", "../", "~")) and "://" not in pattern:
        return tree, posixpath.normpath(pattern)
    fixed = re.split(r"[*{]", pattern)[0]
    if fixed != pattern or pattern.lower().endswith(IMAGE_SUFFIXES):
        fixed = fixed.rpartition("/")[0]
    root = tree.path("", fixed) if fixed.startswith("..") else fixed
    return list_tree(root), pattern[len(fixed) + 1 :] or "."


def _expression(pattern: str) -> re.Pattern[str]:
    head, split, tail = pattern.partition("{split}")
    parts = re.split(
        r"(\{split\}|\*\*/|\*|\{again\})", head + split + tail.replace("{split}", "{again}")
    )
    wildcards = _WILDCARDS | {"{again}": "(?P=split)"}
    return re.compile(
        "".join(wildcards.get(part, re.escape(part)) for part in parts), re.IGNORECASE
    )


def _file(match: re.Match[str], stem: str, paths: tuple[str, ...]) -> File:
    skipped = match.re.groupindex.get("split")
    stars = [text.strip("/") for i, text in enumerate(match.groups(), 1) if text and i != skipped]
    group, _, name = "/".join(stars).rpartition("/")
    if name.lower().endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    place = folders.place_of(group)
    split = folders.SPLIT_WORDS[match["split"].lower()] if skipped else place.split or UNSPLIT
    return File(split, place.group, name or stem, paths)


def annotation_files(tree: Tree, pattern: str, suffixes: tuple[str, ...]) -> list[tuple[str, str]]:
    """The folder below the root, and the name, of each annotation file that fits."""
    if pattern.startswith(("/", "../")):
        folder, name = posixpath.split(posixpath.join(tree.root, pattern))
        return [(posixpath.relpath(folder, tree.root), name)]
    expression = _expression(posixpath.normpath(pattern))
    files = [each for each in tree.files(*suffixes) if expression.fullmatch(posixpath.join(*each))]
    if not files:
        raise UserError(f"data.masks is {pattern!r}, which matches no file in {tree.root}.")
    return files
