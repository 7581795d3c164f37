"""Draw the chart of docs/performance.md from the JSON of `layoutkit bench` and of networks.py."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

NETWORKS = {"vgg16": ("VGG-16's convolutions", 2.2), "resnet18": ("ResNet-18", 1.6), "resnet50": ("ResNet-50", 1.2)}
FASTER, SLOWER, INK = "#0072b2", "#d55e00", "#222222"  # told apart by colour-blind readers too
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)


class Bar(NamedTuple):
    title: str
    mean: float
    target: float
    cases: list[float]


def draw_panel(axes: Any, title: str, bars: list[Bar]) -> None:
    for row, bar in enumerate(bars):
        axes.barh(row, bar.mean - 1, 0.6, left=1, color=FASTER if bar.mean >= 1 else SLOWER, alpha=0.55)
        axes.plot(bar.cases, [row] * len(bar.cases), ".", color=INK, markersize=4, alpha=0.6, label="one case")
        axes.plot(bar.target, row, "|", color=INK, markersize=16, label="target")
        axes.text(1.01, row, f"{bar.mean:.2f}×", va="center", weight="bold", transform=axes.get_yaxis_transform())
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(bars)), [bar.title for bar in bars])
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.set_title(title, loc="left", fontsize=10, weight="bold")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.grid(axis="x", alpha=0.25)


def draw(bench: Any, networks: Any) -> Figure:
    families = [
        Bar(family["title"], family["mean"]["numba"], family["target"], [case["ratio"] for case in family["cases"]])
        for family in bench["families"]
    ]
    wholes = []
    for name, mean in networks["means"].items():
        title, target = NETWORKS[name]
        wholes.append(Bar(title, mean, target, [row["ratio"] for row in networks["rows"] if row["network"] == name]))

    figure = Figure(figsize=(9, 1.6 + 0.32 * len(families + wholes)), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[len(families), len(wholes)])
    draw_panel(top, f"Against the bare call of oneDNN {bench['system']['oneDNN'].split()[0]}", families)
    draw_panel(bottom, "Against the faster of ONNX Runtime and OpenVINO", wholes)
    ratios = [1, *(ratio for bar in families + wholes for ratio in (bar.target, *bar.cases))]
    bottom.set_xscale("log")
    bottom.set_xticks(TICKS, [f"{tick:g}×" for tick in TICKS])
    bottom.minorticks_off()
    bottom.set_xlim(min(ratios) / 1.15, max(ratios) * 1.15)
    system = bench["system"]
    bottom.set_xlabel(
        f"Their time over ours; a bar is the geometric mean\n{system['processor']}, {system['threads']} threads"
    )
    figure.legend(handles=top.lines[:2], loc="outside lower left", ncols=2, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="from `layoutkit bench --json`")
    parser.add_argument("networks", type=Path, help="from `python benchmarks/networks.py --json`")
    parser.add_argument("picture", type=Path, help="an .svg or .png to write")
    arguments = parser.parse_args()
    figure = draw(*(json.loads(path.read_bytes()) for path in (arguments.bench, arguments.networks)))
    with mpl.rc_context({"svg.hashsalt": "layoutkit"}):  # the same figures give the same file
        figure.savefig(arguments.picture, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
