"""`jaxseg export`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--to", choices=("torch", "onnx"), required=True)
    parser.add_argument("--out", required=True, help="a folder for torch, a file for onnx")
    parser.add_argument(
        "--size", type=size, metavar="HEIGHT,WIDTH", help="fix a graph's image size (default: free)"
    )


def size(text: str) -> tuple[int, int]:
    height, width = map(int, text.split(","))
    return height, width


def run(args: argparse.Namespace) -> None:
    from jaxseg.interop import export

    result = export(args.run, args.out, to=args.to, size=args.size)
    print(f"Wrote {result.path}. On a sample, its logits match the run's to {result.error:.0e}.")
    if result.size:
        print("It takes images {} high and {} wide.".format(*result.size))
    print(f"Load it with {result.loader}")
