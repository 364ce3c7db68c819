import argparse
import sys

from jaxseg.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", required=True, metavar="PATH", help="image, video or folder")
    parser.add_argument("--out", required=True, metavar="DIR")
    options.add_predictor(parser)
    parser.add_argument("--probabilities", action="store_true", help="write each class's too")
    parser.add_argument("--polygons", choices=("geojson", "labelme"), help="write outlines too")
    parser.add_argument("--no-overlays", action="store_true", help="write no pictures")
    parser.add_argument(
        "--no-data-as", metavar="CLASS", help="what masks hold where there is no data (255)"
    )


def run(args: argparse.Namespace) -> int:
    import jaxseg
    from jaxseg import sharding

    written = jaxseg.predict(
        *args.runs,
        input=args.input,
        out=args.out,
        anomaly=args.anomaly,
        false_alarms=args.unknown,
        overlays=not args.no_overlays,
        probabilities=args.probabilities,
        polygons=args.polygons,
        no_data_as=args.no_data_as,
        **options.predictor_settings(args),
    )
    if sharding.is_leader():
        kept = f" {written.kept} more were already there." if written.kept else ""
        new = written.images - written.kept
        print(f"Wrote {new} prediction{'s' * (new != 1)} to {args.out}.{kept}")
        for message in written.unreadable:
            print(f"error: {message}", file=sys.stderr)
    return 2 if written.unreadable else 0
