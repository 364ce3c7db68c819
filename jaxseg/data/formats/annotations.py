"""Tells files of shapes apart by what they hold: labelme, COCO, or polygons on the ground."""

from dataclasses import replace

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import Catalogue
from jaxseg.data.formats import folders, patterns, polygons
from jaxseg.data.formats.class_lists import CLASS_FILES
from jaxseg.data.formats.coco import read_coco
from jaxseg.data.formats.labelme import read_labelme
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree, read_json, read_limited
from jaxseg.data.problems import FileError

SUFFIXES = (".json", *polygons.SUFFIXES)

_TELLING_KEYS = ("shapes", "images", "annotations", "type", "features")
_UNREAD_LABELS = {
    ".txt": "YOLO text",
    ".xml": "CVAT or VOC XML",
    ".json": "JSON other than COCO's and labelme's",
    ".npy": "NumPy arrays",
    ".mat": "MATLAB arrays",
}


def read_found(
    tree: Tree, config: DataConfig, images: list[folders.File], *, required: bool
) -> Catalogue | None:
    """Reads whichever annotations the tree holds. If `required`, damaged ones are a problem."""
    files = [each for each in tree.files(*SUFFIXES) if each[1].lower() not in CLASS_FILES]
    return _read(tree, config, files, images, required=required)


def read_chosen(tree: Tree, config: DataConfig, pattern: str) -> Catalogue:
    files = patterns.annotation_files(tree, pattern, SUFFIXES)
    if config.images:
        images = patterns.matching(tree, config.images, "images")
    else:
        images = folders.sort_files(tree)[0]
    chosen = replace(tree, single=files[0][1] if len(files) == 1 else None)
    if catalogue := _read(chosen, config, files, images, required=True):
        return catalogue
    raise FileError(
        tree.path(*files[0]), "holds no COCO, labelme or GeoJSON labels for the images."
    )


def advice_on_unread(tree: Tree) -> str | None:
    """Names label files of a kind that no reader takes."""
    for folder, name in tree.files(*_UNREAD_LABELS):
        if folders.place_of(folder).role == "mask" or name.lower() == "annotations.xml":
            kind = _UNREAD_LABELS[name[name.rindex(".") :].lower()]
            return (
                f"{tree.path(folder, name)} looks like {kind}, which is not read. "
                "Export the labels as PNG masks or COCO JSON."
            )
    return None


def _read(
    tree: Tree,
    config: DataConfig,
    files: list[tuple[str, str]],
    images: list[folders.File],
    *,
    required: bool,
) -> Catalogue | None:
    """Tells the format from the first file that has one."""
    tree = _with_only(images, tree) if config.images else tree
    vectors = [each for each in files if each[1].lower().endswith(polygons.SUFFIXES)]
    documents = [each for each in files if each[1].lower().endswith(".json")]
    fault = None
    for each in documents:
        try:
            keys = _keys(tree.path(*each))
        except FileError as error:
            fault = fault or error
            continue
        if "shapes" in keys and (labelme := read_labelme(tree, config, documents)):
            return labelme
        if {"images", "annotations"} <= keys and (coco := read_coco(tree, config, documents)):
            return coco
        if {"type", "features"} <= keys:
            vectors.append(each)
    if fault and required and not vectors:
        return Catalogue("JSON", {}, problems=[fault.problem])
    return polygons.read_polygons(tree, config, vectors, images)


def _with_only(images: list[folders.File], tree: Tree) -> Tree:
    kept = {path for image in images for path in image.paths}

    def is_kept(folder: str, name: str) -> bool:
        return not name.lower().endswith(IMAGE_SUFFIXES) or tree.path(folder, name) in kept

    listed = {
        folder: [name for name in names if is_kept(folder, name)]
        for folder, names in tree.folders.items()
    }
    return replace(tree, folders=listed)


def _keys(file: str) -> set[str]:
    """The keys that tell JSON formats apart. A large file is searched, to parse it just once."""
    content = read_limited(file, "JSON")
    if len(content) > 2**20:
        return {key for key in _TELLING_KEYS if f'"{key}"'.encode() in content}
    parsed = read_json(file)
    return set(parsed) if isinstance(parsed, dict) else set()
