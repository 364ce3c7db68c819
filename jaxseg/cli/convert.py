"""`jaxseg convert`."""

import argparse

from jaxseg.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="PATH", help="a folder, a file or tfds:NAME")
    parser.add_argument("--to", required=True, choices=("folder", "tfrecord", "array_record"))
    parser.add_argument("--out", required=True, metavar="PATH", help="a new folder or file")
    options.add_overrides(parser, "data.")


def run(args: argparse.Namespace) -> None:
    config = options.configured(args).data
    from jaxseg.data.conversion import convert

    counts = convert(args.data, args.to, args.out, config=config)
    splits = ", ".join(f"{count:,} {split}" for split, count in counts.items() if split != "all")
    summary = f"Wrote {sum(counts.values()):,} images to {args.out}"
    print(f"{summary} ({splits})" if splits else summary)
