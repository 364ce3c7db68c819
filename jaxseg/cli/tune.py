import argparse
import json

from jaxseg.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_runs(parser)
    parser.add_argument("--data", metavar="PATH", help="labelled images (default: the run's)")
    options.add_json(parser)
    options.add_overrides(parser, "data.")


def run(args: argparse.Namespace) -> None:
    data = options.configured(args).data

    import jaxseg
    from jaxseg import sharding

    found = jaxseg.tune(*args.runs, data=data, **options.predictor_settings(args))
    if not sharding.is_leader():
        return
    images = f"{found['images']} validation images"
    if args.json:
        print(json.dumps(found))
    elif found["steps"] == "none":
        print(f"No step helps on {images}: mIoU stays at {found['before']:.4f}.")
    else:
        print(f"{found['steps']}\nmIoU on {images}: {found['before']:.4f} to {found['after']:.4f}.")
        print("predict and evaluate now apply these steps to the same runs with the same --tta.")
