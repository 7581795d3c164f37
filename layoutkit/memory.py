"""Aligned memory from a bounded pool, so that a large result does not pay for fresh pages on every call."""

import ctypes
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64  # a cache line, and the widest vector
POOL_LIMIT = 512 * 2**20  # bytes kept for reuse
POOLED_BYTES = 4096  # for less, the system's allocator is quicker than the pool

_DATA_FIELD = object.__basicsize__  # where NumPy's C ABI puts an array's data pointer
_pointer_at = ctypes.c_size_t.from_address


def address_of(array: NDArray[Any]) -> int:
    """The address of an array's first element: `array.ctypes.data`, at a fifth of the cost."""
    return _pointer_at(id(array) + _DATA_FIELD).value


class _Pool:
    """Idle chunks by capacity. It takes no lock: a finaliser may enter at any moment, so each step is atomic."""

    def __init__(self) -> None:
        self.shelves: dict[int, deque[tuple[int, object]]] = {}
        self.idle_bytes = 0

    def trim(self) -> None:
        """Free chunks, those of the longest-known capacity first, until the pool is within its limit."""
        self.idle_bytes = sum(capacity * len(shelf) for capacity, shelf in self.shelves.copy().items())
        for capacity in self.shelves.copy():
            if self.idle_bytes > POOL_LIMIT:
                self.idle_bytes -= capacity * len(self.shelves.pop(capacity, ()))


_pool = _Pool()


def _new_chunk(capacity: int, needed: int) -> tuple[int, object]:
    """An aligned address, and the object that keeps it valid."""
    try:
        array = np.empty(capacity + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"cannot allocate {needed / 2**30:,.1f} GiB") from None
    address = address_of(array)
    return address + -address % ALIGNMENT, array


class Block:
    """At least `nbytes` of uninitialised memory at `address`, valid for as long as this object lives."""

    __slots__ = ("_capacity", "_keeper", "address")

    def __init__(self, nbytes: int) -> None:
        # Eight capacities to each doubling: similar sizes share chunks, and pages never touched cost nothing.
        capacity = (nbytes | ALIGNMENT - 1 | (1 << nbytes.bit_length()) - 1 >> 4) + 1
        self._capacity = 0
        try:
            self.address, self._keeper = _pool.shelves[capacity].pop()
            _pool.idle_bytes -= capacity
        except LookupError:
            self.address, self._keeper = _new_chunk(capacity, nbytes)
        self._capacity = capacity

    def __del__(self, pool: _Pool = _pool, limit: int = POOL_LIMIT, new_shelf: Any = deque) -> None:
        # The defaults outlive this module's globals when the interpreter exits.
        capacity = self._capacity
        if 0 < capacity <= limit:
            shelf = pool.shelves.get(capacity)
            if shelf is None:
                shelf = pool.shelves[capacity] = new_shelf()
            shelf.append((self.address, self._keeper))
            pool.idle_bytes += capacity
            if pool.idle_bytes > limit:
                pool.trim()


def allocator(nbytes: int) -> Callable[[], tuple[int, object]]:
    """A function that gives this much aligned memory: its address, and the object that keeps it valid."""
    if nbytes >= POOLED_BYTES:
        return lambda: ((block := Block(nbytes)).address, block)
    kind = ctypes.c_char * (nbytes + ALIGNMENT)
    return lambda: (ctypes.addressof(raw := kind()) + ALIGNMENT - 1 & -ALIGNMENT, raw)
