"""Times jaxseg beside its fastest peers and prints a Markdown table."""

import argparse
import importlib
from pathlib import Path

from benchmarks.timing import Row


def features() -> list[str]:
    modules = sorted((Path(__file__).parent / "benchmarks").glob("*.py"))
    return [module.stem for module in modules if "\ndef rows(" in module.read_text()]


def line(row: Row) -> str:
    ours, peer, floor = (
        "" if value is None else f"{value:.3g} {row.unit}"
        for value in (row.ours, row.peer, row.floor)
    )
    ratio = f"{row.peer / row.ours:.2f}x" if row.peer and row.ours else ""
    return f"| {row.work} | {ours} | {row.peer_name} | {peer} | {ratio} | {floor} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="+", choices=features())
    args = parser.parse_args()
    print("| Work | jaxseg | Peer | Peer's figure | Ratio | Floor |\n|---|---|---|---|---|---|")
    for feature in args.features:
        for row in importlib.import_module(f"benchmarks.{feature}").rows():
            print(line(row), flush=True)


if __name__ == "__main__":
    main()
