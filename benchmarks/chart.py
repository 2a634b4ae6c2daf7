"""The chart on the benchmarks page."""

from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.measures import long, speed
from benchmarks.report import size
from benchmarks.systems import SYSTEMS

Bars = dict[str, tuple[list[float], str]]  # by system: its repeats, and the words beside its bar


def draw(path: Path, results: dict[str, Any]) -> None:
    panels: dict[str, Bars] = {}
    if readings := results.get("speed", {}).get("readings"):
        for load, words in readings["loads"].items():
            rates = {name: speed.rates(readings, name, load) for name in readings["runs"]}
            title = f"Steps a second, {words}"
            panels[title] = {name: (found, f"{median(found):.0f}") for name, found in rates.items()}
    if readings := results.get("long", {}).get("readings"):
        times = panels[f"Seconds for {readings['long']:,} steps of 2 kB (less is better)"] = {}
        sizes = panels["Bytes stored by that session (less is better)"] = {}
        for name, runs in readings["runs"].items():
            found, stored = long.seconds(readings, name), long.stored(readings, name)
            step = runs[0]["long"]["steps"]
            times[name] = (found, f"{median(found):.1f}") if found else ([0], f"stopped at step {step}")
            sizes[name] = [stored], size(stored) + ("" if found else f" by step {step}")

    figure = Figure(figsize=(11, 5.2), layout="constrained")
    grid = list(figure.subplots(2, 2).flat)
    for axes, (title, bars) in zip(grid, panels.items(), strict=False):
        _panel(axes, title, bars)
    for axes in grid[len(panels) :]:
        axes.remove()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "threadline"}):  # small, and the same each time
        figure.savefig(path, metadata={"Date": None})


def _panel(axes: Axes, title: str, bars: Bars) -> None:
    widest = max(max(values) for values, _ in bars.values())
    for row, (name, (values, words)) in enumerate(bars.items()):
        axes.barh(row, median(values), height=0.65, color="#2563eb" if SYSTEMS[name].is_ours else "#b6bdc9")
        axes.hlines(row, min(values), max(values), color="#111827", linewidth=1)
        axes.text(max(values) + widest / 60, row, words, va="center", fontsize=9)
    axes.set_yticks(range(len(bars)), [SYSTEMS[name].label for name in bars], fontsize=9)
    axes.set(xticks=[], xlim=(0, widest * 1.45), ylim=(len(bars) - 0.3, -0.7))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=10)
