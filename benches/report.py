"""Summarises the results of the benchmarks: `python report.py chart.png results.json ...`."""

import json
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Result:
    """The times of one case, in seconds."""

    interface: str
    group: str
    expression: str
    input: str
    ours: float
    peer: float
    floor: float

    @property
    def ratio(self) -> float:
        """The speed-up."""
        return self.peer / self.ours

    @property
    def is_on_target(self) -> bool:
        """Twice the speed of the peer or close to the floor, and not slower than the peer."""
        return self.ratio >= 2 or (self.ratio >= 1 and self.ours <= 1.25 * self.floor)

    def __str__(self) -> str:
        times = f"{self.ours * 1e6:11.2f}{self.peer * 1e6:12.2f}{self.floor * 1e6:11.2f}"
        name = " | ".join([self.interface, self.group, self.expression, self.input])
        return f"{times}{self.ratio:8.1f}x{' ' if self.is_on_target else '!'} {name}"


def grouped(results: list[Result], field: str) -> dict[str, list[Result]]:
    """The results by the value of one field."""
    groups = defaultdict(list)
    for result in results:
        groups[getattr(result, field)].append(result)
    return groups


def summary(results: list[Result]) -> str:
    """Tables in Markdown: by interface, by group, and the worst cases."""
    lines = []
    for field in ["interface", "group"]:
        lines += ["", f"| {field.title()} | Cases | Geometric mean | Worst | Off target | Slower |"]
        lines.append("|---" * 6 + "|")
        for name, group in (grouped(results, field) | {"all": results}).items():
            ratios = [result.ratio for result in group]
            counts = sum(not one.is_on_target for one in group), sum(ratio < 1 for ratio in ratios)
            figures = f"{statistics.geometric_mean(ratios):.1f}x | {min(ratios):.1f}x"
            lines.append(f"| {name} | {len(group)} | {figures} | {counts[0]} | {counts[1]} |")
    lines += [
        "",
        "| Case | Interface | Input | Ours, µs | Peer, µs | Floor, µs |",
        "|---" * 6 + "|",
    ]
    for one in sorted(results, key=lambda result: result.ratio)[:12]:
        times = " | ".join(f"{time * 1e6:,.2f}" for time in (one.ours, one.peer, one.floor))
        lines.append(f"| `{one.expression}` | {one.interface} | {one.input} | {times} |")
    return "\n".join(lines)


def chart(results: list[Result], path: Path) -> None:
    """Draws a dot for each case, and a bar at the geometric mean of each group and interface."""
    from matplotlib.figure import Figure

    figure = Figure((8, 6), layout="constrained")
    for axes, field in zip(figure.subplots(2, sharex=True), ["group", "interface"], strict=True):
        groups = grouped(results, field)
        for row, group in enumerate(groups.values()):
            ratios = [result.ratio for result in group]
            heights = [row - 0.3 + 0.6 * (index * 0.618 % 1) for index in range(len(group))]
            colours = ["tab:blue" if result.is_on_target else "tab:red" for result in group]
            axes.scatter(ratios, heights, s=6, c=colours, alpha=0.6, linewidths=0)
            axes.vlines(statistics.geometric_mean(ratios), row - 0.4, row + 0.4, "black")
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set(xscale="log", yticks=range(len(groups)), yticklabels=groups, ylabel=field)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.invert_yaxis()
    axes.set_xlabel("Speed-up over metatensor. Bars are geometric means; red cases are off target.")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    rows = [Result(**row) for name in sys.argv[2:] for row in json.loads(Path(name).read_text())]
    print(summary(rows))
    chart(rows, Path(sys.argv[1]))
