"""flagged.json, which the user may edit, and the record of what it was made from."""

import collections
from collections.abc import Sequence
from typing import Any

from etils import epath

from jaxseg.data.folds import image_in
from jaxseg.data.formats.listing import read_json
from jaxseg.data.problems import FileError, blame
from jaxseg.errors import UserError
from jaxseg.files import write_json
from jaxseg.workflows.cleaning.subsets import Member, fingerprint

FLAGGED = "flagged.json"

_RECORD = "cleaning.json"
_FORMAT_VERSION = 1

Entry = dict[str, Any]


def write_flags(out: epath.Path, members: Sequence[Member], flagged: Sequence[Entry]) -> None:
    names = [[entry["split"], entry["image"]] for entry in flagged]
    record = {"format_version": _FORMAT_VERSION, "flagged": names}
    write_json(out / _RECORD, record | {"others": _fingerprint_without(members, names)})
    write_json(out / FLAGGED, list(flagged))


def read_flags(out: epath.Path, members: Sequence[Member]) -> dict[int, Entry]:
    """The list's entries, by the place of each one's image among `members`."""
    file = str(out / FLAGGED)
    _check_same_data(out, members)
    places = collections.defaultdict[str, dict[str, int]](dict)
    for place, member in enumerate(members):
        places[member.item.name][member.split] = place
    listed, flagged = read_json(file), {}
    if not isinstance(listed, list):
        raise FileError(file, 'must be a list, such as [{"image": "NAME"}].')
    for entry in ({"image": each} if isinstance(each, str) else each for each in listed):
        if not (isinstance(entry, dict) and isinstance(image := entry.get("image"), str)):
            raise FileError(file, f'has the entry {entry!r}, which needs an "image": "NAME".')
        if (name := image_in(image, places)) is None:
            raise FileError(file, f"lists {image!r}, which is no training or validation image.")
        splits = [split for split in places[name] if entry.get("split", split) == split]
        if len(splits) != 1:
            options = " or ".join(f'"{split}"' for split in places[name])
            raise FileError(file, f'needs "split": {options} for the image {image!r}.')
        flagged[places[name][splits[0]]] = entry
    return flagged


def _check_same_data(out: epath.Path, members: Sequence[Member]) -> None:
    """Flagged masks may have been corrected meanwhile, but a list is of no use for other data."""
    if not (out / _RECORD).exists():
        return
    record = read_json(str(out / _RECORD))
    with blame(str(out / _RECORD), "a record of `jaxseg clean`"):
        if record["format_version"] > _FORMAT_VERSION:
            raise UserError(f"{out / _RECORD} is from a later jaxseg. Upgrade to read it.")
        is_same = record["others"] == _fingerprint_without(members, record["flagged"])
    if not is_same:
        raise UserError(
            f"The data or its settings have changed since {out / FLAGGED} was written.\n"
            f"Delete that file to search again, or delete {_RECORD} beside it to keep the list."
        )


def _fingerprint_without(members: Sequence[Member], names: Sequence[list[str]]) -> str:
    left_out = set(map(tuple, names))
    return fingerprint([it for it in members if (it.split, it.item.name) not in left_out])
