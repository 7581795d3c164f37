"""What the surrounding `with` blocks ask of every operation. It is local to a thread or an asyncio task."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from layoutkit.problems.base import choice
from layoutkit.steps import Step

BACKENDS = ("auto", "numba", "onednn", "check")
VARIABLE = "LAYOUTKIT_BACKEND"


class Policy(NamedTuple):
    """The part of the mode that changes how a call is prepared, and so belongs in the plan cache's key."""

    backend: str
    direct: bool = False  # `algorithm="auto"` means direct convolution
    traced: bool = False


class Mode(NamedTuple):
    policy: Policy
    observers: tuple[Callable[[Step], None], ...] = ()


_DEFAULT = Mode(Policy(os.environ.get(VARIABLE, "").strip().lower() or "auto"))
current = ContextVar("layoutkit mode", default=_DEFAULT)


@contextmanager
def changed(observer: Callable[[Step], None] | None = None, **policy: Any) -> Iterator[None]:
    """Within the block, these fields of the policy change, and the observer is told of every step."""
    mode = current.get()
    observers = mode.observers if observer is None else (*mode.observers, observer)
    token = current.set(Mode(mode.policy._replace(traced=bool(observers), **policy), observers))
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def privately_observed() -> Iterator[list[Step]]:
    """Within the block, the steps of traced calls go to this list, and to no other observer."""
    steps: list[Step] = []
    token = current.set(current.get()._replace(observers=(steps.append,)))
    try:
        yield steps
    finally:
        current.reset(token)


def use_backend(backend: str) -> AbstractContextManager[None]:
    """Within the block, operations that name no backend use this one. Other threads and tasks are not affected.

    >>> with lk.use_backend("numba"):
    ...     lk.sum([[1.0, 2.0], [3.0, 4.0]]).numpy()
    array([4., 6.])
    """
    return changed(backend=choice("use_backend: the backend", backend, BACKENDS))


def announce(step: Step) -> None:
    for observer in current.get().observers:
        observer(step)
