import argparse

from jaxseg.cli import options
from jaxseg.cli.tables import print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_predictor(parser)
    parser.add_argument("--data", metavar="PATH", help="labelled images (default: the run's)")
    options.add_track(parser)
    options.add_json(parser)
    options.add_overrides(parser, "data.")


def run(args: argparse.Namespace) -> None:
    data = options.configured(args).data

    import jaxseg

    results = jaxseg.evaluate(
        *args.runs,
        data=data,
        anomaly=args.anomaly,
        false_alarms=args.unknown,
        track=args.track,
        **options.predictor_settings(args),
    )
    print_results(lambda: results, args.json)
