import argparse
import dataclasses
import json
from typing import Any

from jaxseg.cli import options
from jaxseg.config import Config, load_config
from jaxseg.config.loading import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="the labelled images, which are only read")
    parser.add_argument(
        "--out",
        metavar="DIR",
        required=True,
        help="for flagged.json, review.html and data/; if the list is there, it goes on from it",
    )
    parser.add_argument("--config", metavar="FILE", help="a config file, or a shipped one's name")
    parser.add_argument(
        "--flag-only", action="store_true", help="stop once the list and the page are written"
    )
    parser.add_argument(
        "--threshold", type=float, default=1.0, help="flag masks that score above it (default: 1)"
    )
    parser.add_argument(
        "--confidence",
        type=float,
        default=0.8,
        help="ignore pseudo-labels with a lower probability (default: 0.8)",
    )
    options.add_json(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    config = checked(load_config(args.config) if args.config else Config(), options.changes(args))

    import jaxseg
    from jaxseg import sharding

    found = jaxseg.clean(
        None,
        args.out,
        config=config,
        threshold=args.threshold,
        confidence=args.confidence,
        flag_only=args.flag_only,
    )
    if sharding.is_leader():
        print(json.dumps(dataclasses.asdict(found)) if args.json else _text(found))


def _text(found: Any) -> str:
    lines = [f"{len(found.flagged)} of {found.images} masks are flagged."]
    lines += [
        f"  {entry.get('reason', 'listed')!s:<14}{entry.get('score', '')!s:<8}{entry['image']}"
        for entry in found.flagged
    ]
    if found.data is None:
        return "\n".join([*lines, "Edit flagged.json, then run again without --flag-only."])
    done = f"The new data set is {found.data}, with {found.pseudo_labelled} pseudo-labelled images."
    return "\n".join([*lines, done])
