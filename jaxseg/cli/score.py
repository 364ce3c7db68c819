import argparse

from jaxseg.cli import options
from jaxseg.cli.tables import print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--predictions",
        required=True,
        metavar="DIR",
        help="masks as DIR/<stem>.png or .tif, anomaly maps as DIR/anomaly/<stem>.tif or .npy",
    )
    parser.add_argument("--data", required=True, metavar="PATH", help="the labelled images")
    options.add_track(parser)
    options.add_json(parser)
    options.add_overrides(parser, "data.")


def run(args: argparse.Namespace) -> None:
    data = options.configured(args).data

    import jaxseg

    results = jaxseg.score(args.predictions, data, track=args.track)
    print_results(lambda: results, args.json)
