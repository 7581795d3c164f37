"""How many threads the backends may use."""

import operator
import os
from collections.abc import Callable

MAX_THREADS = 1024
_VARIABLES = ("LAYOUTKIT_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS")

listeners: list[Callable[[], None]] = []  # called when the count changes, since plans are made for one count


def _default() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for variable in _VARIABLES:
        outermost = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows a list, one for each level
        if outermost.isdecimal() and int(outermost):
            return min(int(outermost), MAX_THREADS)
    return cores


_count = _default()
_forked = False


def get_num_threads() -> int:
    """The number of threads that an operation may use.

    >>> lk.get_num_threads() >= 1
    True
    """
    return 1 if _forked else _count


def set_num_threads(count: int) -> None:
    """Set the number of threads for both backends, in the whole process. Other libraries keep their own.

    A forked child always uses one thread, because OpenMP's pool does not survive a fork.

    >>> before = lk.get_num_threads()
    >>> lk.set_num_threads(1)
    >>> lk.get_num_threads()
    1
    >>> lk.set_num_threads(before)
    """
    global _count
    if not hasattr(count, "__index__") or not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: the count must be an integer from 1 to {MAX_THREADS}, not {count!r}")
    _count = operator.index(count)
    for listener in listeners:
        listener()


def _enter_child() -> None:
    global _forked
    _forked = True
    set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_enter_child)
