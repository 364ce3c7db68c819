"""Options that several commands share."""

import argparse
import textwrap
from typing import Any

from jaxseg.config import Config, flatten, override


def add_overrides(parser: argparse.ArgumentParser, section: str = "") -> None:
    """Lets the command take `--config.section.field=value`, and lists those under `section`."""
    names = [name for name in flatten(Config()) if name.startswith(section)]
    parser.set_defaults(config_flags=[f"--config.{name}" for name in names])
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "Set any of these as --config.NAME=VALUE:\n" + textwrap.fill(
        ", ".join(names), 78, initial_indent="  ", subsequent_indent="  "
    )


def changes(args: argparse.Namespace) -> dict[str, Any]:
    """The settings given on the command line, `--data` among them."""
    data = getattr(args, "data", None)
    return args.overrides | ({"data.path": data} if data else {})


def configured(args: argparse.Namespace, base: Config | None = None) -> Config:
    return override(base or Config(), changes(args))


def names(text: str) -> tuple[str, ...]:
    """The argparse type of a comma-separated list."""
    return tuple(name.strip() for name in text.split(",") if name.strip())


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_predictor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="several make an ensemble")
    parser.add_argument(
        "--tta",
        default="none",
        choices=("none", "hflip", "flips", "d4"),
        help="average over these views of each image",
    )
    parser.add_argument(
        "--anomaly", type=names, default=(), metavar="SCORE,...", help="such as max_logit"
    )
