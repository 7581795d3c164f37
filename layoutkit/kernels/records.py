"""Laying a named tuple of geometry out in memory, where a kernel reads it by the same names."""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from layoutkit.kernels.simd import Pointer, PointerType, RecordType
from layoutkit.memory import address_of

Table = Any  # a NumPy array while planning; in a kernel, a pointer to its elements or records
Offsets = Annotated[Pointer, "int64"]  # a plain `Pointer` points to the kernel's data


def table(kind: Any, rows: Iterable[Iterable[int]] | NDArray[np.int64]) -> Table:
    """A table of named tuples of integers. A kernel reads `table[i].field`."""
    words = np.array(rows if isinstance(rows, np.ndarray) else list(rows), np.int64, order="C")
    return words.reshape(-1, len(kind._fields)).view(_record_dtype(kind))


class Packed:
    """A named tuple in memory, eight bytes to a field. A field is an int, a float, an array or a named tuple."""

    def __init__(self, record: Any) -> None:
        self.kept = [Packed(value) if isinstance(value, tuple) else value for value in record]
        kinds, words = zip(*map(_field, self.kept), strict=True)
        self.kind = _record_type(type(record).__name__, record._fields, kinds)
        self.memory = np.frombuffer(struct.pack("".join("d" if k is types.float64 else "q" for k in kinds), *words))
        self.address = address_of(self.memory)

    def opaque(self) -> "Packed":
        """The record as a bare address, for a kernel that only passes it on and so need not be compiled for it."""
        self.kind = types.int64
        return self


@cache
def pointer_type(dtype: np.dtype[Any]) -> types.Type:
    if dtype.names:
        return RecordType("Row", dict.fromkeys(dtype.names, types.int64), is_table=True)
    return PointerType(from_dtype(dtype))


WORDS = pointer_type(np.dtype(np.int64))


@cache
def declared_type(kind: Any, data: types.Type) -> RecordType:
    """The type of a record that one kernel makes for another, with `words`. It follows from the annotations."""
    known = {int: types.int64, Offsets: WORDS, Pointer: data}
    return RecordType(kind.__name__, {name: known[annotation] for name, annotation in kind.__annotations__.items()})


def _field(value: Any) -> tuple[types.Type, int | float]:
    if type(value) is int:  # the commonest
        return types.int64, value
    if isinstance(value, Packed):
        return value.kind, value.address
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return pointer_type(value.dtype), address_of(value)
    return (types.float64, value) if isinstance(value, float) else (types.int64, int(value))


@cache
def _record_type(label: str, names: tuple[str, ...], kinds: tuple[types.Type, ...]) -> RecordType:
    return RecordType(label, dict(zip(names, kinds, strict=True)))


@cache
def _record_dtype(kind: Any) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in kind._fields])
