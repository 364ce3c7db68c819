"""The three cloud UNets as an ensemble with TTA, from PNG files to mask files."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Options, Row
from benchmarks.workloads import HEADLINE, floor_seconds, race, select, write_pairs

_VIEWS = 4


def rows(options: Options) -> Iterator[Row]:
    members = select([it for it in HEADLINE if it.decoder == "unet"], options)
    if not members:
        return
    first = members[0]
    count = 32 * first.batch if first.gpu else first.batch
    with tempfile.TemporaryDirectory() as folder:
        files = _write_inputs(Path(folder), first.side, count)
        rounds = race(first, ("ours.ensemble", members, files), ("peer.ensemble", members, files))
    ours, peer = (1e3 * seconds / count for seconds in rounds)
    floor = _VIEWS * sum(floor_seconds(member)["image"] for member in members)
    work = f"{len(members)} UNets with flips, file to mask"
    yield Row(work, ours, peer, f"{first.peer_name}, ttach", 1e3 * floor, "ms")


def _write_inputs(folder: Path, side: int, count: int) -> Path:
    images = sorted((write_pairs(folder, side, side) / "images").iterdir())
    (folder / "inputs").mkdir()
    for number in range(count):
        (folder / f"inputs/{number}.png").hardlink_to(images[number % len(images)])
    return folder / "inputs"
