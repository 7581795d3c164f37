"""`layoutkit check [WHAT ...]`."""

import json
import math
import multiprocessing
import os
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from layoutkit.cases import Case
from layoutkit.cases.suite import select
from layoutkit.cli.output import progress, standard_output
from layoutkit.dispatch.request import REQUESTS
from layoutkit.layout import Layout
from layoutkit.onednn import availability
from layoutkit.parity import Outcome, check_case
from layoutkit.problems.base import choice, integer
from layoutkit.threads import get_num_threads, set_num_threads
from layoutkit.wording import counted

MAX_RANDOM = 1_000_000
_MOST_ROWS = 40  # past this, the cases of an operation that are not named layers share a row
_MOST_REPORTS = 10
_BATCH = 100  # cases sent to a worker at once
_STYLES = {"ok": "green", "mismatch": "bold red", "unchecked": "yellow"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words",
        metavar="WHAT",
        nargs="*",
        help="operations (conv), layouts (nChw8c), networks (resnet18), problem strings (mb1ic64ih56oc64kh3ph1) "
        "or a Case(...) from a report (default: every operation in four layouts, and layers of real networks)",
    )
    parser.add_argument("--layout", "--layouts", metavar="TAG", action="append", default=[], help="of the activations")
    parser.add_argument("--weights", metavar="TAG", help="the layout of the weights (default: plain)")
    parser.add_argument("--random", metavar="N", type=int, help="check N random cases")
    parser.add_argument("--seed", metavar="S", type=int, default=0, help="of the random cases and the data")
    parser.add_argument("--req", default="write", help="write or add; or one for each result, as in add,null,write")
    parser.add_argument(
        "--jobs", metavar="N", type=int, default=1, help="the number of processes, at most one for each CPU"
    )
    parser.add_argument("--json", action="store_true", help="print every case as JSON, in place of the table")


def run(arguments: Namespace) -> int:
    if arguments.random is not None and not 1 <= arguments.random <= MAX_RANDOM:
        raise ValueError(f"--random must be from 1 to {MAX_RANDOM:,}, not {arguments.random}")
    seed, jobs = integer("--seed", arguments.seed, 0), min(integer("--jobs", arguments.jobs, 1), os.cpu_count() or 1)
    reqs = [choice("--req", req.strip(), REQUESTS) for req in arguments.req.split(",")]
    if set(reqs) == {"null"}:
        raise ValueError("--req null skips every result, so nothing would be compared; write or add at least one")
    cases = select([*arguments.words, *arguments.layout], arguments.random, seed, arguments.weights)
    onednn = availability()
    peer = f"oneDNN {onednn.version}" if onednn else "float64"

    title = f"Numba against {peer}"
    finished = dict(progress(_outcomes(cases, seed, reqs, jobs), title, len(cases)))
    outcomes = [finished[position] for position in range(len(cases))]
    counts = {status: sum(outcome.status == status for outcome in outcomes) for status in _STYLES}
    if arguments.json:
        summary = {"against": peer, "without_onednn": onednn.reason, "seed": seed, "counts": counts}
        print(json.dumps(summary | {"cases": list(map(_record, outcomes))}, indent=1))
    else:
        console = standard_output()
        if not onednn:
            console.print(
                f"oneDNN is not available, so Numba's float32 is checked against its float64: {onednn.reason}"
            )
        _print(console, outcomes)
        tally = f"{counts['ok']:,} agree, {counts['mismatch']:,} differ, {counts['unchecked']:,} unchecked"
        console.print(f"{title}, {counted(len(outcomes), 'case')}: {tally}", style="bold", soft_wrap=True)
    if not counts["ok"] and not counts["mismatch"]:
        raise ValueError("no case could be compared")
    return 1 if counts["mismatch"] else 0


def _outcomes(cases: Sequence[Case], seed: int, reqs: list[str], jobs: int) -> Iterator[tuple[int, Outcome]]:
    """Each outcome with its position, as it comes."""
    if jobs == 1:
        yield from enumerate(check_case(case, seed, reqs) for case in cases)
        return
    # The cases of one operation stay together, so that two workers do not compile the same kernel.
    families = defaultdict(list)
    for position, case in enumerate(cases):
        families[case.operation].append((position, case))
    batches = [
        family[start : start + _BATCH] for family in families.values() for start in range(0, len(family), _BATCH)
    ]
    threads = max(get_num_threads() // jobs, 1)
    pool = ProcessPoolExecutor(
        min(jobs, len(batches)), multiprocessing.get_context("spawn"), set_num_threads, (threads,)
    )
    try:
        for future in as_completed([pool.submit(_check_batch, batch, seed, reqs) for batch in batches]):
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _check_batch(batch: list[tuple[int, Case]], seed: int, reqs: list[str]) -> list[tuple[int, Outcome]]:
    return [(position, check_case(case, seed, reqs)) for position, case in batch]


def _record(outcome: Outcome) -> dict[str, Any]:
    case = outcome.case
    return {
        "operation": case.operation,
        "name": case.name or None,
        "problem": case.text,
        "layout": _layout(case),
        "case": repr(case),
        "status": outcome.status,
        "max_error": outcome.max_error if outcome.status != "unchecked" and math.isfinite(outcome.max_error) else None,
        "report": str(outcome.report),
        "numba": {"implementation": outcome.numba_implementation, "seconds": outcome.numba_seconds},
        "onednn": {"implementation": outcome.implementation, "seconds": outcome.onednn_seconds},
    }


def _layout(case: Case) -> str:
    x = case.input_names.index("x") if "x" in case.input_names else 0
    return Layout(case.layouts[x], case.shapes[x] or ()).name


def _print(console: Console, outcomes: Sequence[Outcome]) -> None:
    rows = defaultdict(list)
    for position, outcome in enumerate(outcomes):
        case = outcome.case
        algorithm = case.options.get("algorithm", "direct" if "algorithm" in case.row.defaults else "")
        alone = position if len(outcomes) <= _MOST_ROWS or case.name else None
        rows[f"{case.operation} {algorithm}".strip(), alone, outcome.status].append(outcome)

    names = "operation", "problem", "layout", "result", "max error", "oneDNN runs", "Numba ms", "oneDNN ms"
    columns = [
        Column(name, justify="right" if name.endswith((" ms", "error")) else "left", overflow="fold") for name in names
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for (operation, _, status), group in rows.items():
        first = group[0].case
        table.add_row(
            operation,
            (first.name or first.text) if len(group) == 1 else f"{len(group):,} cases",
            _commonest([_layout(outcome.case) for outcome in group]),
            Text(status, _STYLES[status]),
            "" if status == "unchecked" else f"{max(outcome.max_error for outcome in group):.1e}",
            _commonest([outcome.implementation for outcome in group]),
            _milliseconds([outcome.numba_seconds for outcome in group]),
            _milliseconds([outcome.onednn_seconds for outcome in group]),
        )
    console.print(table)

    reasons = Counter(outcome.reason for outcome in outcomes if outcome.status == "unchecked")
    for reason, count in reasons.most_common():
        console.print(f"unchecked ({count:,}) {reason}", style=_STYLES["unchecked"], soft_wrap=True)
    mismatches = [outcome for outcome in outcomes if outcome.status == "mismatch"]
    for outcome in mismatches[:_MOST_REPORTS]:
        console.print(outcome.reason, soft_wrap=True)
    if len(mismatches) > _MOST_REPORTS:
        console.print(f"... and {len(mismatches) - _MOST_REPORTS:,} more mismatches; --json prints them all")


def _commonest(names: Sequence[str | None]) -> str:
    """The commonest name, and how many others there are."""
    counts = Counter(filter(None, names)).most_common()
    return "" if not counts else counts[0][0] + (f" +{len(counts) - 1}" if len(counts) > 1 else "")


def _milliseconds(times: Sequence[float | None]) -> str:
    return "" if None in times else f"{sum(filter(None, times)) * 1e3:.3f}"
