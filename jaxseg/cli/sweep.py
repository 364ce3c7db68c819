import argparse
import json

from jaxseg.cli import options
from jaxseg.cli.train import default_workdir
from jaxseg.config import load_config
from jaxseg.config.loading import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, metavar="FILE", help="returns a dict of variant names to configs"
    )
    parser.add_argument("--data", metavar="PATH", help="the labelled images")
    parser.add_argument("--workdir", metavar="DIR", help="default: runs/<name of the config>")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each variant (default: 3)")
    options.add_json(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    variants = checked(load_config(args.config), options.changes(args))

    import jaxseg
    from jaxseg import sharding
    from jaxseg.reports.sweep import markdown

    table = jaxseg.sweep(variants, args.workdir or default_workdir(args.config), seeds=args.seeds)
    if sharding.is_leader():
        print(json.dumps(table) if args.json else markdown(table).rstrip())
