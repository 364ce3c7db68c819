"""`jaxseg cluster`."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

from jaxseg.config import flatten, override
from jaxseg.config.clustering import ClusterConfig
from jaxseg.errors import UserError

_SETTINGS = {
    "classes": "names in id order, such as background,rover,shadow; else masks hold clusters",
    "k": "the number of clusters, or auto for the gap statistic",
    "max_k": "the largest K that the gap statistic tries",
    "restarts": "how many times k-means starts",
    "distance": "euclidean or cosine",
    "space": "rgb (any bands, as they are), hsv or hsi",
    "position": "the weight of x and y; 0 leaves them out",
    "blur": "the Gaussian's sigma in pixels",
    "postprocess": "steps such as fill_holes,open:5, or none",
    "seed": "the same seed gives the same clusters",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="files or folders")
    parser.add_argument("--out", required=True, metavar="DIR", help="where to write")
    defaults = flatten(ClusterConfig())
    for name, text in _SETTINGS.items():
        text += f" (default: {defaults[name]})" * (defaults[name] != ())
        parser.add_argument(f"--{name.replace('_', '-')}", default=defaults[name], help=text)
    parser.add_argument("--stretch", action="store_true", help="apply the decorrelation stretch")
    lists: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument(
        "--merge", metavar="CLASS=N,N", help="each class's clusters; the rest are class 0", **lists
    )
    parser.add_argument(
        "--points", metavar="CLASS=X,Y", help="a click, or a scribble as X,Y:X,Y:...", **lists
    )
    parser.add_argument("--scribbles", metavar="PNG", help="class ids, and 255 where unmarked")


def run(args: argparse.Namespace) -> int:
    config = override(ClusterConfig(), {n: getattr(args, n) for n in (*_SETTINGS, "stretch")})
    merge = _by_class(args.merge, _numbers, "--merge rover=3,5 shadow=9")
    points = _by_class(args.points, _stroke, "--points background=900,80 rover=10,20:90,60")

    from jaxseg.workflows.clustering import cluster

    marks = {"merge": merge, "points": points, "scribbles": args.scribbles}
    done = cluster(*args.images, out=args.out, **marks, **flatten(config))
    for mask, settings in zip(done.masks, done.settings, strict=True):
        print(f"{mask}: K = {settings.k}")
    print(f"Report: {args.out}/report.html")
    if done.settings[0].classes:
        print(f"Training data: {args.out}/dataset")
    for message in done.failed:
        print(f"error: {message}", file=sys.stderr)
    return 2 if done.failed else 0


def _by_class(words: list[str], parse: Callable[[str], list], example: str) -> dict[str, list]:
    found: dict[str, list] = {}
    for word in words:
        try:
            name, text = word.rsplit("=", 1)
            found.setdefault(name, []).extend(parse(text))
        except ValueError:
            raise UserError(f"Cannot read {word!r}. Write, for example, {example}.") from None
    return found


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _stroke(text: str) -> list[list[tuple[int, int]]]:
    return [[(x, y) for x, y in map(_numbers, text.split(":"))]]
