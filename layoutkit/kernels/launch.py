"""Running a kernel: the calling convention and the threading policy, for every kernel.

A kernel is `def kernel(share, geometry, *pointers)`. It does the jobs from `share.first` up to `share.last`. What a
job computes must not depend on who else does which, so that any number of threads gives the same bits.
"""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite.binding import address_of_symbol
from numba import types

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.records import WORDS, Offsets, Packed, declared_type, pointer_type
from layoutkit.kernels.simd import Pointer, RecordType, address, call, local, take_next, unrolled, words
from layoutkit.memory import Block

MAX_POINTERS = 10
CYCLES_PER_THREAD = 7_000  # a little more than it costs to wake a thread and wait for it; less work stays serial
IMBALANCE = 1.04  # how much more than an even share the busiest thread may have
_LEAST_STOLEN = 3_000  # cycles in a job
_MOST_THIEVES = 64
_LINE = 8  # words; each thread's counter has a cache line to itself
_COUNTER_WORDS = _LINE * (1 + _MOST_THIEVES)
_STACK_BYTES = 16 * 1024
STACK_SCRATCH_BYTES = _STACK_BYTES  # scratch memory up to this size costs no allocation
_SCRATCH_GAP = 48 * 1024  # between threads; AMD's prefetchers run pages ahead, and would take the next one's lines


class Share(NamedTuple):
    """One thread's part of the work."""

    first: int
    last: int
    scratch: Pointer  # its own uninitialised memory, typed like the kernel's first pointer
    previous: int  # the job that it did before `first`, which may have left something in the scratch; or -1
    operands: Offsets  # the addresses that the launch was given, for a kernel that takes any number


class _Frame(NamedTuple):
    """What `_start` needs. The address of the scratch memory and the kernel's pointers follow it."""

    kernel: int
    geometry: int
    jobs: int
    parts: int
    scratch_step: int
    work: int
    steals: int = False
    team: int = 1
    # The pool's functions: OpenMP's and `_member`, or else Numba's.
    openmp_parallel: int = 0
    thread_number: int = 0
    team_size: int = 0
    member: int = 0
    parallel_for: int = 0
    get_numba_threads: int = 0
    set_numba_threads: int = 0


_FRAME = RecordType("Frame", dict.fromkeys((*_Frame._fields, "scratch"), types.int64))
_LAUNCH = RecordType("Launch", {"frame": _FRAME, "steps": WORDS})


def parts_for(cycles: float, threads: int) -> int:
    """How many threads to give to work that would take one of them about this many cycles."""
    return max(1, min(threads, int(cycles // CYCLES_PER_THREAD)))


def launcher(
    kernel: Callable[..., None],
    geometry: Any,
    dtypes: Sequence[Any],
    *,
    jobs: int,
    cycles: float,
    threads: int,
    scratch_bytes: int = 0,
    steals: bool = False,
    operands: int | None = None,
) -> Callable[..., None]:
    """A function that runs the kernel, without the GIL, on the addresses of pointers to these dtypes.

    Each thread has an even run of the jobs. With `steals`, one that finishes early goes on to the others' runs, which
    pays if the cores differ in speed and each job is long. With `operands`, the function takes that many addresses.
    """
    assert len(dtypes) <= MAX_POINTERS
    packed = Packed(geometry)
    pointers = [pointer_type(np.dtype(dtype)) for dtype in dtypes]
    entry = compiled(kernel, declared_type(Share, pointers[0]), packed.kind, *pointers)
    parts = max(1, min(jobs, parts_for(cycles, threads)))
    scratch_step = scratch_bytes + -scratch_bytes % host.LINE_BYTES + _SCRATCH_GAP
    start, work = _entry_points()
    frame = _Frame(entry, packed.address, jobs, parts, scratch_step, work)
    if parts > 1:
        # The team keeps its size whatever the work, because OpenMP ends the threads that a smaller team leaves out.
        start, pool = _thread_pool()
        steals = steals and parts <= _MOST_THIEVES and parts < jobs < cycles / _LEAST_STOLEN
        frame = frame._replace(steals=steals, team=min(threads, numba.config.NUMBA_NUM_THREADS), **pool)
    operands = len(dtypes) if operands is None else operands
    head = struct.pack(f"{len(frame)}q", *frame)
    tail = f"{operands}q{8 * max(MAX_POINTERS - operands, 0)}x"

    if scratch_bytes <= STACK_SCRATCH_BYTES:
        pack = partial(struct.Struct(f"{len(head) + 8}s{tail}").pack, head)  # the scratch's address is left as zero

        def run(*addresses: int) -> None:
            start(pack(*addresses))
    else:
        pack = partial(struct.Struct(f"{len(head)}sq{tail}").pack, head)

        def run(*addresses: int) -> None:
            scratch = Block(parts * scratch_step - _SCRATCH_GAP)
            start(pack(scratch.address, *addresses))

    vars(run)["geometry"] = packed  # keeps its memory alive
    return run


@unrolled
def _call_kernel(frame: Any, share: tuple[Any, ...]) -> None:
    """Every kernel is passed all the pointer slots; in the C convention, arguments past its own do no harm."""
    slots = Pointer(types.int64, frame[1]._address)
    call(frame.kernel, words((*share, slots)), frame.geometry, *[slots[slot] for slot in range(MAX_POINTERS)])


def _work(first_part: Pointer, count: Pointer, steps: Pointer, frame: Any) -> None:
    """The loop that Numba's thread pool runs. Its one "array" starts at 0 with step 1, so it counts the parts.

    After that step, `steps` holds the next job of each part, for a launch that steals.
    """
    stack = address(local("uint8", _STACK_BYTES))
    for part in range(first_part[0], first_part[0] + count[0]):
        scratch, previous = frame.scratch + part * frame.scratch_step if frame.scratch else stack, -1
        if not frame.steals:
            first, last = frame.jobs * part // frame.parts, frame.jobs * (part + 1) // frame.parts
            _call_kernel(frame, (first, last, scratch, previous))
            continue
        for turn in range(frame.parts):
            owner = (part + turn) % frame.parts
            end = frame.jobs * (owner + 1) // frame.parts
            while True:
                job = take_next(steps + _LINE * (1 + owner))
                if job >= end:
                    break
                _call_kernel(frame, (job, job + 1, scratch, previous))
                previous = job


def _member(launch: Any) -> None:
    """What each thread of an OpenMP team runs. A team may be smaller than was asked for."""
    frame = launch.frame
    for part in range(call(frame.thread_number), frame.parts, call(frame.team_size)):
        call(frame.work, words((part,)), words((1,)), launch.steps, frame)


def _start(frame: Any) -> None:
    loop, steps = words((0, frame.parts)), local("int64", _COUNTER_WORDS)
    steps[0] = 1
    for part in range(frame.parts * frame.steals):
        steps[_LINE * (1 + part)] = frame.jobs * part // frame.parts
    if frame.parts == 1:
        call(frame.work, loop, loop + 1, steps, frame)
    elif frame.member:
        call(frame.openmp_parallel, frame.member, words((frame, steps)), frame.team, 0)
    else:
        before = call(frame.get_numba_threads)  # a launch overwrites the caller's `numba.get_num_threads()`
        call(frame.parallel_for, frame.work, loop, loop + 1, steps, address(frame), 0, 1, frame.team)
        call(frame.set_numba_threads, before)


@cache
def _entry_points() -> tuple[Callable[[bytes], None], int]:
    start = ctypes.CFUNCTYPE(None)(compiled(_start, _FRAME))  # without argtypes, ctypes passes bytes faster
    return start, compiled(_work, WORDS, WORDS, WORDS, _FRAME)


_starting = threading.Lock()


@cache
def _thread_pool() -> tuple[Callable[[bytes], None], dict[str, int]]:
    """How to start a parallel launch, and the fields of its frame that lead to the pool."""
    openmp = _start_numba_threads()
    start = unguarded = _entry_points()[0]
    if numba.threading_layer() == "omp" and hasattr(openmp, "GOMP_parallel"):
        # Numba's own loop over the same team has a second barrier, which nearly doubles the cost of a launch.
        names = {
            "openmp_parallel": "GOMP_parallel",
            "thread_number": "omp_get_thread_num",
            "team_size": "omp_get_num_threads",
        }
        pool = {field: ctypes.cast(getattr(openmp, name), ctypes.c_void_p).value or 0 for field, name in names.items()}
        return start, pool | {"member": compiled(_member, _LAUNCH)}
    if numba.threading_layer() == "workqueue":  # it aborts the process if two threads launch at once

        def start(frame: bytes) -> None:
            with _starting:
                unguarded(frame)

    names = {
        "parallel_for": "numba_parallel_for",
        "get_numba_threads": "get_num_threads",
        "set_numba_threads": "set_num_threads",
    }
    return start, {field: address_of_symbol(name) for field, name in names.items()}


def _start_numba_threads() -> ctypes.CDLL | None:
    """Return Numba's OpenMP, if it has one. Starting it overwrites the thread count that PyTorch uses as its own."""
    try:
        from numba.np.ufunc import omppool

        openmp = ctypes.CDLL(omppool.__file__)
        before = openmp.omp_get_max_threads()
    except (ImportError, OSError, AttributeError):
        openmp = None
    numba.get_num_threads()
    if openmp:
        openmp.omp_set_num_threads(before)
    return openmp
