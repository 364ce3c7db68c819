import argparse
import os
import re
from pathlib import PurePath

from jaxseg.cli import options
from jaxseg.cli.tables import print_results
from jaxseg.config import Config, load_config
from jaxseg.config.loading import checked
from jaxseg.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a config file, or a shipped one's name")
    parser.add_argument("--data", metavar="PATH", help="the labelled images")
    parser.add_argument(
        "--workdir",
        metavar="RUN",
        help="the run folder (default: runs/<name of the config or data>); alone, it resumes",
    )
    options.add_json(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    changes = options.changes(args)
    config = checked(load_config(args.config) if args.config else Config(), changes)
    named = args.config or changes.get("data.path")
    workdir = args.workdir or (named and default_workdir(named))
    if not workdir:
        raise UserError("Say what to train: pass --data PATH or --config FILE.")

    import jaxseg

    if not named:
        config = checked(jaxseg.Run.open(workdir).config, changes)
    trained = jaxseg.train(config, workdir)
    print_results(trained.results, args.json)


def default_workdir(config_or_data: str) -> str:
    name = PurePath(os.path.abspath(config_or_data)).stem
    return "runs/" + re.sub(r"[^\w.-]+", "_", name)
