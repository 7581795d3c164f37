"""Steps as tables, in a terminal and in Jupyter."""

from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import Any, NamedTuple

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from layoutkit.drawing import page, timeline_html
from layoutkit.steps import Step
from layoutkit.tracing.summary import Cost, Summary, Tally
from layoutkit.wording import duration

ROWS = 15  # of a summary's table
_LISTED = 40  # a longer trace is summed up
_TEXT_WIDTH = 160


class Sheet(NamedTuple):
    """A table of text, whose first three columns are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __rich__(self) -> Table:
        columns = [
            Column(name, justify="right", no_wrap=True) if number < 3 else Column(name, overflow="fold")
            for number, name in enumerate(self.header)
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for row in self.rows:
            table.add_row(*map(Text, row))  # or brackets would be read as markup
        return table


class Steps(list[Step]):
    """A list of steps that shows itself. `notes` says what a log's reader left out."""

    notes: Sequence[str] = ()

    def _sheets(self, summary: Summary) -> list[Sheet]:
        """A short trace step by step, and anything else summed up."""
        if len(self) > _LISTED or not any(step.reason for step in self):
            return summary_sheets(summary)
        rows = [
            (
                str(number),
                duration(step.seconds),
                summary.share(step.seconds),
                f"hidden {step.operation}" if step.hidden else step.operation,
                f"{step.backend}: {step.implementation}",
                step.layouts,
                step.reason,
            )
            for number, step in enumerate(self)
        ]
        return [Sheet(("step", "time", "share", "operation", "backend", "layouts", "why"), rows)]

    def __repr__(self) -> str:
        summary, text = Summary(self), StringIO()
        console = Console(file=text, width=_TEXT_WIDTH, color_system=None, force_jupyter=False)
        console.print(*renderables(summary, self._sheets(summary)))
        return "\n\n".join(["\n".join(map(str.rstrip, text.getvalue().splitlines())), *self.notes])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # or IPython would print it as a list

    def _repr_html_(self) -> str:
        summary = Summary(self)
        tables = [page.table(*sheet, numbers=3) for sheet in self._sheets(summary)]
        findings = [page.bullets(advice, lines) for advice, lines in summary.findings().items()]
        return page.card(summary.headline(), timeline_html(self), *tables, *findings, *map(page.paragraph, self.notes))


def summary_sheets(summary: Summary, rows: int = ROWS) -> list[Sheet]:
    """The time by operation, and by operation and layout, dearest first."""

    def sheet(names: Sequence[str], tally: Tally[tuple[str, ...]]) -> Sheet:
        dearest = tally.dearest()
        rest = Cost()
        for cost in tally.overflow, *(cost for _, cost in dearest[rows:]):
            rest.add(cost.seconds, cost.count)
        cells = [
            (f"{cost.count:,}", duration(cost.seconds), summary.share(cost.seconds), *key)
            for key, cost in [*dearest[:rows], (("all others",), rest)]
            if cost.count
        ]
        return Sheet(("calls", "time", "share", *names), cells)

    if not summary.total.count:
        return []
    by_layout = sheet(["operation", "implementation", "layouts"], summary.by_layout)
    return [sheet(["operation"], summary.by_operation), by_layout]


def renderables(summary: Summary, sheets: Iterable[Sheet]) -> Iterator[RenderableType]:
    yield Text(summary.headline(), "bold")
    for sheet in sheets:
        yield Padding(sheet, (1, 0, 0, 0), expand=False)
    for advice, lines in summary.findings().items():
        yield Text(f"\n{advice}", "bold")
        yield Padding(Text("\n".join(lines)), (0, 0, 0, 2), expand=False)
