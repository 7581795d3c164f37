"""Guard pages: under `pytest --guard-pages=after` or `before`, a step outside an operand or a block is a crash."""

import ctypes
import mmap
from importlib import import_module

import numpy as np

from layoutkit import memory

side = None  # where memory touches its guard page; set by `install`


def guarded(nbytes, alignment=1):
    """Bytes between two pages that cannot be read or written. They hold NaN, as any kind of float."""
    page, mprotect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect
    room = nbytes + -nbytes % page
    pages = np.frombuffer(mmap.mmap(-1, page + room + page), np.uint8)
    for guard in (pages, pages[page + room :]):
        assert mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0) == 0
    start = page + (0 if side == "before" else (room - nbytes) // alignment * alignment)
    pages[start : start + nbytes] = 0xFF
    return pages[start : start + nbytes]


def copy(flat):
    """The same values; in guarded memory, if guards are on."""
    if side is None:
        return flat
    twin = guarded(flat.nbytes).view(flat.dtype)
    twin[...] = flat
    return twin


def install(chosen):
    """From now on, guard the tests' operands, and every block in place of the pool's: results, copies and scratch."""
    global side
    side = chosen
    memory.POOLED_BYTES = 0
    import_module("layoutkit.kernels.launch").STACK_SCRATCH_BYTES = 0  # so that all scratch is a block

    def allocate(block, nbytes):
        block._keeper = guarded(nbytes, memory.ALIGNMENT)
        block.address = block._keeper.ctypes.data

    memory.Block.__init__, memory.Block.__del__ = allocate, lambda block: None
