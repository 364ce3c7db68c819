"""Times jaxseg beside its fastest peers and prints a Markdown table."""

import argparse
import importlib
import inspect
from pathlib import Path

from benchmarks.timing import Options, Row


def features() -> list[str]:
    modules = sorted((Path(__file__).parent / "benchmarks").glob("*.py"))
    return [module.stem for module in modules if "\ndef rows(" in module.read_text()]


def line(row: Row) -> str:
    ours, peer, floor = (
        "" if value is None else f"{value:.3g} {row.unit}"
        for value in (row.ours, row.peer, row.floor)
    )
    ratio = f"{row.peer / row.ours:.2f}x" if row.peer and row.ours and row.unit != "%" else ""
    return f"| {row.work} | {ours} | {row.peer_name} | {peer} | {ratio} | {floor} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="+", choices=features())
    parser.add_argument("--only", default="", help="a pattern for the networks, such as resnet34")
    parser.add_argument("--compile", action="store_true", help="torch.compile on the CPU too")
    parser.add_argument("--cpu", action="store_true", help="time networks on the CPU despite a GPU")
    parser.add_argument("--side", type=int, help="of the networks' images, a multiple of 32")
    args = parser.parse_args()
    options = Options(args.only, args.compile, args.cpu, args.side)
    print("| Work | jaxseg | Peer | Peer's figure | Ratio | Floor |\n|---|---|---|---|---|---|")
    for feature in args.features:
        rows = importlib.import_module(f"benchmarks.{feature}").rows
        for row in rows(options) if inspect.signature(rows).parameters else rows():
            print(line(row), flush=True)


if __name__ == "__main__":
    main()
