"""`jaxseg inspect`."""

import argparse
import json
import logging
import os
import re
from typing import TYPE_CHECKING

from jaxseg.cli import options
from jaxseg.errors import UserError

if TYPE_CHECKING:
    from jaxseg.data.inspection import Inspection

logger = logging.getLogger(__name__)

_SIZES_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="PATH", help="a folder, a file or tfds:NAME")
    parser.add_argument(
        "--sheet", metavar="FILE", help="the contact sheet's page (default: runs/NAME-inspect.html)"
    )
    options.add_json(parser)
    options.add_overrides(parser, "data.")


def run(args: argparse.Namespace) -> None:
    config = options.configured(args).data
    from jaxseg.reports.inspection import inspect, write_contact_sheet

    inspection = inspect(config=config)
    print(json.dumps(inspection.to_json()) if args.json else "\n".join(_lines(inspection)))
    if inspection.labels is None:
        raise UserError(f"{inspection.problems[0].file}: {inspection.problems[0].reason}")
    name = re.sub(r"[^\w.-]+", "_", os.path.basename(os.path.abspath(args.data)))
    sheet = args.sheet or f"runs/{name}-inspect.html"
    try:
        write_contact_sheet(inspection, args.data, sheet)
        logger.info("Contact sheet: %s", sheet)
    except OSError as error:
        logger.warning("No contact sheet: %s. Choose its place with --sheet.", error)


def _lines(inspection: "Inspection") -> list[str]:
    from jaxseg.data.problems import abridged

    counts = inspection.splits | {"unlabelled": inspection.unlabelled}
    splits = [f"{n:,} {'labelled' if name == 'all' else name}" for name, n in counts.items() if n]
    sizes = [f"{width}×{height} ({n:,})" for (height, width), n in inspection.sizes.items()]
    lines = [f"Format  {inspection.format}", f"Images  {inspection.images:,}: {', '.join(splits)}"]
    if sizes:
        bands = f"{len(inspection.bands)} of {inspection.dtype}: {', '.join(inspection.bands)}"
        lines += [f"Sizes   {abridged(sizes, _SIZES_SHOWN)}", f"Bands   {bands}"]
    if inspection.labels and inspection.classes:
        lines += [f"Labels  {inspection.labels.describe()}", "", *_class_table(inspection)]
    lines += ["", f"Problems: {len(inspection.problems) or 'none'}"]
    lines += [f"  {problem.file}: {problem.reason}" for problem in inspection.problems]
    # A name may hold escape codes, or bytes that are no Unicode.
    return ["".join(each if each.isprintable() else "?" for each in line) for line in lines]


def _class_table(inspection: "Inspection") -> list[str]:
    total = max(1, sum(inspection.classes.values()))
    width = max(map(len, ["ignored", *inspection.classes]))
    rows = [
        f"{index:>4}  {name:<{width}}  {count:>15,}  {count / total:7.2%}"
        for index, (name, count) in enumerate(inspection.classes.items())
    ]
    if inspection.ignored:
        rows.append(f"      {'ignored':<{width}}  {inspection.ignored:>15,}")
    return rows
