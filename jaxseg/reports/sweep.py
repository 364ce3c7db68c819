"""A sweep's table and plots."""

import csv
import io
from typing import TYPE_CHECKING, Any

from etils import epath

from jaxseg.files import write_atomically
from jaxseg.reports.page import new_figure, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Table = dict[str, dict[str, dict[str, Any]]]
"""For each variant and figure, its `values` by seed, `mean` and `spread`."""


def write_comparison(folder: epath.Path, table: Table, first_runs: dict[str, str]) -> None:
    """Writes results.csv, results.md and report.html, which links to each variant's first run."""
    write_atomically(folder / "results.csv", _csv(table))
    write_atomically(folder / "results.md", markdown(table))
    header, *rows = _cells(table)
    write_page(
        folder / "report.html",
        "sweep.html",
        name=folder.resolve().name,
        header=header,
        rows=rows,
        first_runs=first_runs,
        plots=[_plot(table, figure) for figure in _figures(table)],
    )


def markdown(table: Table) -> str:
    header, *rows = _cells(table)
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def _figures(table: Table) -> list[str]:
    return list(dict.fromkeys(figure for row in table.values() for figure in row))


def _seeds(row: dict[str, dict[str, Any]]) -> int:
    return max((len(cell["values"]) for cell in row.values()), default=0)


def _cells(table: Table) -> list[list[str]]:
    def text(cell: dict[str, Any] | None) -> str:
        if cell is None:
            return ""
        return f"{cell['mean']:.3f}" + (
            "" if cell["spread"] is None else f" ± {cell['spread']:.3f}"
        )

    figures = _figures(table)
    return [["variant", "seeds", *figures]] + [
        [name, str(_seeds(row)), *(text(row.get(figure)) for figure in figures)]
        for name, row in table.items()
    ]


def _csv(table: Table) -> str:
    """A variant's name starts with a letter or digit, so no spreadsheet takes it for a formula."""
    columns = [(figure, kind) for figure in _figures(table) for kind in ("mean", "spread")]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["variant", "seeds", *map("_".join, columns)])
    for name, row in table.items():
        writer.writerow([name, _seeds(row), *(row.get(f, {}).get(kind) for f, kind in columns)])
    return text.getvalue()


def _plot(table: Table, figure: str) -> "Figure":
    cells = {name: row[figure] for name, row in table.items() if figure in row}
    plot = new_figure(5, 1 + 0.35 * len(cells))
    axes = plot.subplots()
    for place, cell in enumerate(cells.values()):
        axes.plot(cell["values"], [place] * len(cell["values"]), "|", color="0.4", markersize=12)
        axes.errorbar(cell["mean"], place, xerr=cell["spread"], fmt="o", color="C0")
    axes.set_yticks(range(len(cells)), list(cells))
    axes.set(title=figure, ylim=(len(cells) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    return plot
