"""Unlabelled images to predict on, and masks that some tool predicted."""

import collections
import os
import posixpath

import numpy as np
from etils import epath
from jaxtyping import Int

from jaxseg.data import decoding
from jaxseg.data.example import Example, Schema
from jaxseg.data.file_items import FileItem
from jaxseg.data.formats import folders, listing
from jaxseg.data.marks import COLOUR
from jaxseg.data.pixels import Layout
from jaxseg.data.problems import FileError
from jaxseg.data.splits import ItemSplit
from jaxseg.data.survey import Reader, Task
from jaxseg.errors import UserError

_UNREAD_PHOTOS = (".heic", ".heif", ".avif")


def find_images(path: epath.PathLike, schema: Schema | None = None) -> ItemSplit:
    """The image at `path`, or those in and below it. A folder of band files is one image.

    Mask folders beside image folders are passed over. Nothing is decoded until it is indexed.
    """
    tree = listing.list_tree(path)
    if tree.single:
        items = [FileItem(posixpath.splitext(tree.single)[0], (tree.path("", tree.single),))]
    else:
        items = _images_below(tree)
    if not items:
        raise UserError(f"{path} holds no images ({', '.join(listing.IMAGE_SUFFIXES)}).")
    layout = Layout() if schema is None else Layout(tuple(schema.bands), schema.dtype)
    return ItemSplit([Task(item) for item in items], Reader(layout))


def read_image(path: epath.PathLike, schema: Schema | None = None) -> Example:
    """Reads one file, or one folder of band files, and refuses what does not match `schema`."""
    images = find_images(path, schema)
    if len(images) > 1:
        raise UserError(f"{path} holds {len(images)} images, where one is expected.")
    return images[0]


def read_mask_values(path: epath.PathLike) -> Int[np.ndarray, "height width"]:
    """A mask file's ids, grey levels or palette indices, as they are stored."""
    file = os.fspath(path)
    marks = decoding.read_marks(file)
    if marks.lossy:
        raise FileError(file, "was saved as JPEG, which blends class ids. Save masks as PNG.")
    if marks.keys.max() >= COLOUR:
        raise FileError(file, "holds colours, where class ids or palette indices are expected.")
    return marks.keys.astype(np.int32)[marks.indices]


def _images_below(tree: listing.Tree) -> list[FileItem]:
    places = {folder: folders.place_of(folder) for folder in tree.folders}
    has_image_folder = any(place.role == "image" for place in places.values())
    found = [
        (posixpath.join(folder, stem) if stem else folder or tree.name, files)
        for folder in tree.folders
        if not (has_image_folder and places[folder].role in ("mask", "other"))
        for stem, files in folders.images_in(tree, folder)
    ]
    # Listed so that they are named as unreadable, unless a converted copy lies beside them.
    readable = {name for name, _ in found}
    for folder, file in tree.files(*_UNREAD_PHOTOS):
        if (name := posixpath.join(folder, posixpath.splitext(file)[0])) not in readable:
            found.append((name, (tree.path(folder, file),)))
    # Such as a.jpg and a.png, whose outputs would overwrite each other.
    uses = collections.Counter(name.casefold() for name, _ in found)
    return [
        FileItem(
            name + posixpath.splitext(files[0])[1] if uses[name.casefold()] > 1 else name, files
        )
        for name, files in found
    ]
