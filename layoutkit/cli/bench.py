"""`layoutkit bench`"""

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from layoutkit.bench import FAMILIES, Standing, describe_system, measure
from layoutkit.cli.output import progress, standard_output
from layoutkit.onednn.loading import library
from layoutkit.problems.base import choice
from layoutkit.threads import set_num_threads

_LEGEND = (
    "A ratio is the bare oneDNN call's time over ours, so more is better. "
    "The limit is a plain copy of as many bytes, or the direct method at peak arithmetic."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"{', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--match", default="", metavar="TEXT", help="only the cases whose names hold this text")
    parser.add_argument("--threads", type=int, metavar="N", help="for both sides (default: all)")
    parser.add_argument("--seed", type=int, metavar="S", help="draw fresh shapes of the same kinds")
    parser.add_argument("--seconds", type=float, default=0.4, metavar="T", help="for each case (default: 0.4)")
    parser.add_argument("--all-backends", action="store_true", help="also time `auto` and the oneDNN backend")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")


def run(arguments: argparse.Namespace) -> int:
    families = [FAMILIES[choice("a family", name, FAMILIES)] for name in dict.fromkeys(arguments.families or FAMILIES)]
    if not 0 < arguments.seconds < math.inf:
        raise ValueError(f"--seconds must be a positive number, not {arguments.seconds}")
    if arguments.threads is not None:
        set_num_threads(arguments.threads)
    library()  # without the peer there is nothing to measure
    drawn = {family: [t for t in family.trials(arguments.seed) if arguments.match in t.label] for family in families}
    if not any(drawn.values()):
        raise ValueError(f"no case has {arguments.match!r} in its name; run without --match to see the names")

    backends = ["numba", "auto", "onednn"] if arguments.all_backends else ["numba"]
    console, standings = standard_output(), []
    for family, trials in drawn.items():
        if trials:
            running = progress(trials, family.title, len(trials))
            standings.append(Standing(family, [measure(each, arguments.seconds, backends) for each in running]))
            if not arguments.json:
                console.print(_cases_table(standings[-1], backends[1:]))
    system = describe_system()
    if arguments.json:
        figures = [_as_json(standing, backends) for standing in standings]
        print(json.dumps({"system": system, "seed": arguments.seed, "families": figures}, indent=2))
    else:
        console.print(_summary_table(standings, backends[1:]))
        machine = f"{system['processor']}, {system['threads']} threads"
        console.print(Text(f"{machine}; oneDNN {system['oneDNN']}.\n{_LEGEND}"))
    return 0


def _table(title: str, left: Sequence[str], right: Sequence[str]) -> Table:
    names = [Column(name, overflow="fold") for name in left]
    figures = [Column(name, justify="right", no_wrap=True) for name in right]
    return Table(*names, *figures, title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)


def _ratio(value: float, least: float = 0) -> Text:
    return Text(f"{value:.2f}×", "red" if value < least else "")


def _cases_table(standing: Standing, others: Sequence[str]) -> Table:
    figures = ["ours µs", "oneDNN µs", "ratio", *others, "of limit"]
    table = _table(standing.family.title, ["case", "our layout", "oneDNN's kernel"], figures)
    for each in standing.measurements:
        times = [f"{each.seconds[side] * 1e6:,.1f}" for side in ("numba", "bare")]
        ratios = [_ratio(each.ratio(), standing.family.floor), *(_ratio(each.ratio(other)) for other in others)]
        table.add_row(
            each.case, each.layout, each.implementation, *times, *ratios, f"{each.nearness:.0%} {each.limit[:5]}"
        )
    return table


def _summary_table(standings: Sequence[Standing], others: Sequence[str]) -> Table:
    table = _table("Geometric means", ["family"], ["ratio", "target", "worst", "floor", *others, "of limit", ""])
    for standing in standings:
        _, title, target, floor, _ = standing.family
        mean, worst = _ratio(standing.mean(), target), _ratio(standing.worst.ratio(), floor)
        rest = [*(_ratio(standing.mean(other)) for other in others), Text(f"{standing.nearness:.0%}")]
        table.add_row(title, mean, f"{target:g}×", worst, f"{floor:g}×", *rest, "met" if standing.met else "missed")
    return table


def _as_json(standing: Standing, backends: Sequence[str]) -> dict[str, Any]:
    name, title, target, floor, _ = standing.family
    return {
        "name": name,
        "title": title,
        "target": target,
        "floor": floor,
        "met": standing.met,
        "mean": {backend: standing.mean(backend) for backend in backends},
        "worst": standing.worst.ratio(),
        "nearness": standing.nearness,
        "cases": [each._asdict() | {"ratio": each.ratio()} for each in standing.measurements],
    }
