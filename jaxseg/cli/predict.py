import argparse
import sys

from jaxseg.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_predictor(parser)
    parser.add_argument("--input", required=True, metavar="PATH", help="an image or a folder")
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--no-overlays", action="store_true", help="write no pictures")


def run(args: argparse.Namespace) -> int:
    import jaxseg
    from jaxseg import sharding

    written = jaxseg.predict(
        *args.runs,
        input=args.input,
        out=args.out,
        tta=args.tta,
        anomaly=args.anomaly,
        overlays=not args.no_overlays,
    )
    if sharding.is_leader():
        print(f"Wrote {written.images} masks to {args.out}.")
        for message in written.unreadable:
            print(f"error: {message}", file=sys.stderr)
    return 2 if written.unreadable else 0
