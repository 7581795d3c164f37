"""Where the commands print."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
_PIPED_WIDTH = 200  # a file or a pager gets whole rows


def standard_output() -> Console:
    """A console on which text stays text."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def progress(items: Iterable[T], title: str, count: int) -> Iterable[T]:
    """The items, with a bar on a terminal. It is drawn between them, since a thread would disturb their times."""
    errors = Console(stderr=True)
    if not errors.is_terminal:
        return items
    return track(items, title, count, auto_refresh=False, console=errors, transient=True)
