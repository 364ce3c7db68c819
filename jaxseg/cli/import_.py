"""`jaxseg import`."""

import argparse

from jaxseg.cli.options import add_overrides, names, numbers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a saved folder, state dict or checkpoint")
    parser.add_argument("--workdir", required=True, metavar="RUN", help="the run folder to make")
    parser.add_argument("--classes", type=names, default=(), help="comma-separated, in id order")
    parser.add_argument("--bands", type=names, default=(), help="such as blue,green,red,nir")
    parser.add_argument("--mean", type=numbers, default=(), help="per band, in stored pixel values")
    parser.add_argument("--std", type=numbers, default=(), help="per band, in stored pixel values")
    parser.add_argument(
        "--dtype", choices=("uint8", "uint16", "int16", "float32"), help="of the stored pixels"
    )
    parser.add_argument("--prefix", help="which network to take from a checkpoint of several")
    add_overrides(parser, "model.")


def run(args: argparse.Namespace) -> None:
    from jaxseg.config import Config, override

    override(Config(), args.overrides)  # Answers a mistyped option before JAX loads.
    from jaxseg.interop import import_run

    options = ("classes", "bands", "mean", "std", "dtype", "prefix", "overrides")
    result = import_run(args.path, args.workdir, **{name: getattr(args, name) for name in options})
    model, schema = result.config.model, result.schema
    print(
        f"Imported {model.decoder} on {model.encoder}, with {len(schema.classes)} classes and "
        f"{schema.dtype} bands {', '.join(schema.bands)}, as {result.path}"
    )
