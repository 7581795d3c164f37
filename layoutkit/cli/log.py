"""`layoutkit log FILE`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import BinaryIO

from rich.console import Console
from rich.text import Text

from layoutkit.cli.output import progress, standard_output
from layoutkit.logs.primitives import Primitive
from layoutkit.logs.reader import Reader
from layoutkit.tracing.display import ROWS, Sheet, renderables, summary_sheets
from layoutkit.tracing.summary import Summary, Tally
from layoutkit.wording import counted, duration


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="the log (default: standard input)")
    parser.add_argument("--replay", action="store_true", help="run each distinct problem on both backends")
    parser.add_argument("--top", metavar="N", type=int, default=ROWS, help=f"rows of each summary (default: {ROWS})")


def run(arguments: Namespace) -> int:
    if arguments.top < 1:
        raise ValueError(f"--top is a number of rows, so it starts at 1, not {arguments.top}")
    console = standard_output()
    if arguments.file != "-":
        with open(arguments.file, "rb") as file:
            primitives = _summarise(console, file, arguments.file, arguments.top)
    elif sys.stdin.isatty():
        raise ValueError("name a log, or pipe one in: ONEDNN_VERBOSE=1 python your_program.py | layoutkit log")
    else:
        primitives = _summarise(console, sys.stdin.buffer, "standard input", arguments.top)
    return _replay(console, primitives) if arguments.replay else 0


def _summarise(console: Console, file: BinaryIO, name: str, rows: int) -> Tally[Primitive]:
    reader, summary, primitives = Reader(file, name), Summary(), Tally[Primitive]()
    for step in reader:
        summary.add(step)
        primitives.add(step.primitive, step.seconds)
    console.print(*renderables(summary, summary_sheets(summary, rows)))
    for note in reader.notes:
        print(f"layoutkit log: {note}", file=sys.stderr)
    return primitives


def _replay(console: Console, primitives: Tally[Primitive]) -> int:
    from layoutkit.logs.replay import distinct_replays  # only now, so that reading a log starts quickly
    from layoutkit.parity import check_case

    replays, skipped = distinct_replays(primitives)
    running = progress(replays.dearest(), "Replaying", len(replays))
    outcomes = [(replay, cost, check_case(replay.case, req=replay.req)) for replay, cost in running]

    rows = []
    for replay, cost, outcome in outcomes:
        times = ("" if time is None else duration(time) for time in (outcome.numba_seconds, outcome.onednn_seconds))
        rows.append((f"{cost.count:,}", *times, outcome.status, outcome.implementation or "", str(replay)))
    statuses = [outcome.status for _, _, outcome in outcomes]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in ("ok", "mismatch", "unchecked"))
    console.print(Text(f"\nReplayed {counted(len(outcomes), 'distinct problem')}: {counts}\n", "bold"))
    if rows:
        console.print(Sheet(("calls", "Numba", "oneDNN", "parity", "implementation", "problem"), rows))
    for replay, _, outcome in outcomes:
        if outcome.status != "ok":
            console.print(Text(f"\n{replay}: {outcome.status}: {outcome.reason}"))
    if skipped:
        console.print(Text(f"\nSkipped {counted(skipped.total(), 'step')}", "bold"))
        for reason, count in skipped.most_common():
            console.print(Text(f"  {count:,}: {reason}"))
    return int("mismatch" in statuses)
