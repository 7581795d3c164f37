"""Recording what operations do, and summing it up."""

from collections.abc import Iterator
from contextlib import contextmanager

from layoutkit.dispatch import mode
from layoutkit.tracing.display import Steps
from layoutkit.tracing.summary import Summary

__all__ = ["Steps", "Summary", "trace"]


@contextmanager
def trace() -> Iterator[Steps]:
    """Record each operation that this thread or task runs in the block, and each reorder hidden around it.

    The list prints as a table, and in Jupyter also as a timeline.

    >>> x = np.ones((2, 2), "float32")
    >>> with lk.trace() as steps:
    ...     y = lk.sum([x, x], backend="numba")
    >>> [(step.operation, step.backend, step.layouts, step.reason) for step in steps]
    [('sum', 'numba', 'nc, nc → nc', 'asked for by name')]
    """
    steps = Steps()
    with mode.changed(steps.append):
        yield steps
