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


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, names(text)))


def _length_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_runs(parser: argparse.ArgumentParser) -> None:
    """The runs, and how they see images."""
    parser.add_argument("runs", nargs="+", metavar="RUN", help="several make an ensemble")
    parser.add_argument(
        "--tta",
        default="none",
        choices=("none", "hflip", "flips", "d4"),
        help="average over these views of each image",
    )
    parser.add_argument(
        "--scales", type=numbers, default=(1.0,), metavar="S,...", help="and over these zooms"
    )
    parser.add_argument("--weights", type=numbers, metavar="W,...", help="one for each model")
    parser.add_argument(
        "--resize",
        type=_length_or_word,
        default="auto",
        metavar="N|run|none",
        help="working resolution (default: the run's; georeferenced rasters are scaled as "
        "training images were)",
    )
    parser.add_argument(
        "--tile",
        type=_length_or_word,
        default="auto",
        metavar="N|none",
        help="side of the tiles that a larger image is cut into (default: 768)",
    )
    parser.add_argument(
        "--height-shards", type=int, default=1, metavar="N", help="devices that share each image"
    )


def add_predictor(parser: argparse.ArgumentParser) -> None:
    add_runs(parser)
    parser.add_argument(
        "--postprocess",
        metavar="STEPS",
        help="such as close:3,min_area:150, or none (default: what `jaxseg tune` stored)",
    )
    parser.add_argument(
        "--anomaly",
        type=names,
        default=(),
        metavar="SCORE,...",
        help="max_logit, msp, energy, entropy, sml, sml_smooth, mahalanobis, heat, knn, "
        "hybrid (the best), or all",
    )
    parser.add_argument(
        "--unknown",
        type=float,
        nargs="?",
        const=0.01,
        metavar="RATE",
        help="mark unknown objects by the first score, at this rate of false alarms (0.01)",
    )
    parser.add_argument(
        "--fit-data", metavar="PATH", help="the training data to fit scores on, if it has moved"
    )


def add_track(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--track",
        default="obstacle",
        choices=("obstacle", "anomaly"),
        help="leave out true and flagged regions under 10 and 50 pixels, or under 100 and 500",
    )


def predictor_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `jaxseg.load`."""
    settings = ("tta", "scales", "weights", "postprocess", "resize", "tile", "height_shards")
    return {name: getattr(args, name) for name in (*settings, "fit_data") if name in args}
