"""The options and the output that the scripts share."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

import layoutkit as lk
from layoutkit.bench.system import describe_system, version_of

Row = dict[str, Any]


def parse(parser: argparse.ArgumentParser, seconds: float) -> argparse.Namespace:
    parser.add_argument("--threads", type=int, default=lk.get_num_threads(), help="for every library (default: all)")
    parser.add_argument("--seconds", type=float, default=seconds, help=f"for each case (default: {seconds})")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    arguments = parser.parse_args()
    lk.set_num_threads(arguments.threads)
    return arguments


def report(rows: Sequence[Row], as_json: bool, peers: Sequence[str] = (), **summary: Any) -> None:
    """Print the rows, with the versions of these packages and of ours."""
    system = describe_system() | {peer: version_of(peer) for peer in peers}
    if as_json:
        print(json.dumps({"system": system, "rows": rows, **summary}, indent=2))
        return
    table = Table(*rows[0], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_text, row.values()))
    Console(width=160).print(table)
    for name, value in summary.items():
        print(f"{name}: {_text(value)}")
    print("; ".join(f"{name} {system[name]}" for name in ("processor", "threads", "Numba", *peers)))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(entry)}" for name, entry in value.items())
    return f"{value:,.2f}" if isinstance(value, float) else str(value)
