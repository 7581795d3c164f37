"""The tensor: memory in some layout, with views and the NumPy, DLPack and pickle protocols."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layoutkit import arrays, dispatch, views
from layoutkit.dtypes import CONVERTED, as_dtype
from layoutkit.errors import naming
from layoutkit.layout import Layout, Shape
from layoutkit.placement import Placement, dense, place
from layoutkit.problems import Reorder, Sum
from layoutkit.storage import Storage

TensorLike = Any  # a Tensor, a NumPy or DLPack array, or nested lists of numbers
LayoutLike = str | Layout | None

_PRINTED, _EDGE = 200, 3  # a tensor of more elements than that prints only this many at each end of an axis


class Tensor(Storage):
    """Values with a logical shape, stored in some layout or in a view of one.

    Make one with `tensor`, `from_buffer`, `zeros` or `constant`. Indexing gives a view, and never copies.

    >>> x = lk.tensor(np.arange(6, dtype="float32").reshape(1, 3, 2), "nCw4c")
    >>> x.buffer
    array([0., 2., 4., 0., 1., 3., 5., 0.], dtype=float32)
    >>> x[0, 1:] = -1
    >>> x.numpy()[0, :, 0]
    array([ 0., -1., -1.], dtype=float32)
    """

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        """The sizes in logical order, whatever the layout."""
        return self.placement.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.placement.axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.placement.dtype

    @property
    def layout(self) -> Layout:
        """The layout; for a view, its parent's format at the view's shape."""
        return self.placement.layout

    def numpy(self, copy: bool | None = None) -> NDArray[Any]:
        """The values in logical order: a view where strides can describe them, and otherwise a read-only copy.

        `copy=True` gives a writable copy, and `copy=False` raises where there can be no view.
        """
        view = None if copy else self.strided_view()
        if view is not None:
            return view
        if copy is False:
            raise ValueError(f"NumPy cannot view {self.placement.describe()} without a copy; leave out copy=False")
        return self._plain_copy(writable=bool(copy)).numpy()

    def to(self, layout: LayoutLike = None, *, dtype: DTypeLike | None = None) -> "Tensor":
        """A copy in another layout, or of another dtype, or both."""
        result: Tensor = apply(Reorder, (dtype, None), (self,), layout)
        return result

    def copy(self) -> "Tensor":
        """A dense, writable copy in the same format."""
        return self._copy(None)

    def _copy(self, layout: LayoutLike) -> "Tensor":
        """A tensor's own plumbing runs on Numba, which can copy anything, whichever backend is in use."""
        result: Tensor = apply(Reorder, (None, None), (self,), layout, backend="numba")
        return result

    def reshape(self, *shape: Any) -> "Tensor":
        """The same values in logical order at another shape: a view if possible, and otherwise a read-only copy."""
        sizes = views.resolve_shape(shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape, self.shape)
        placement = views.reshape(self.placement, sizes)
        if placement is None:
            return self._plain_copy(writable=False).reshape(sizes)
        return self._view(0, placement)

    def _view(self, offset: int, placement: Placement) -> "Tensor":
        view = Tensor(placement, self.address + offset * self.dtype.itemsize, self.owner, self.writable)
        if self.forms is not None and view.address == self.address and placement.matches(self.placement):
            view.forms = self.forms
        return view

    def _plain_copy(self, writable: bool) -> "Tensor":
        copy = self._copy("abx" if self.ndim else None)
        copy.writable = writable
        return _frozen(copy) if self.placement.constant and not writable else copy

    def __getitem__(self, key: Any) -> "Tensor":
        return self._view(*views.index(self.placement, key))

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        converts = self.dtype.name in CONVERTED  # then by reorder's rule, which rounds and saturates
        untyped = np.dtype("float64") if converts and self.dtype != np.float32 else self.dtype
        destination, source = self[key], as_tensor(value, untyped)
        if not self.writable:
            raise ValueError("this tensor is read-only: a constant, a read-only array or a copy that reshape made")
        if source.address == destination.address and source.placement.matches(destination.placement):
            return  # the second half of `x[key] += y`
        if source.dtype != self.dtype and not (converts and source.dtype.name in CONVERTED):
            source = as_tensor(source.numpy().astype(untyped, casting="same_kind"))
        apply(Reorder, (None, None), (_broadcast(source, destination.shape),), out=destination, backend="numba")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __eq__(self, other: TensorLike) -> Any:
        """Element by element, as in NumPy."""
        return self.numpy() == other

    def __ne__(self, other: TensorLike) -> Any:
        return self.numpy() != other

    __hash__ = Storage.__hash__  # by identity, as in PyTorch

    def __add__(self, other: TensorLike) -> "Tensor":
        terms = [self, self._addend(other)]
        if self.shape != terms[1].shape:
            shape = np.broadcast_shapes(self.shape, terms[1].shape)
            terms = [_broadcast(x, shape) for x in sorted(terms, key=lambda x: x.shape != shape)]  # for its layout
        result: Tensor = apply(Sum, (None,), terms)
        return result

    __radd__ = __add__

    def __iadd__(self, other: TensorLike) -> "Tensor":
        apply(Sum, (None,), (self, _broadcast(self._addend(other), self.shape)), out=self)
        return self

    def _addend(self, other: TensorLike) -> "Tensor":
        if isinstance(other, Tensor):
            return other
        return as_tensor(float(other) if isinstance(other, Real) else other, self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(copy), dtype, copy=False if copy is False else None)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        # PyTorch aborts on a negative stride, and ignores the read-only flag.
        strides = self.placement.strides
        shareable = strides is not None and min(strides, default=0) >= 0 and self.writable
        if copy is False and not shareable:
            raise BufferError("DLPack needs a copy of a blocked, reversed or read-only tensor")
        return self.numpy(copy or not shareable or None).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled through the public constructors, with its own values only and none of its packed forms."""
        own = self if self.placement.dense else self.copy()
        if self.placement.constant:
            return constant, (Tensor(own.placement.compact(), own.address, own.owner),)
        return from_buffer, (own.buffer.copy(), self.layout, self.shape)

    def __repr__(self) -> str:
        kind = "constant, " if self.placement.constant else ""
        # Of a large tensor only the ends are read, with one index between them for NumPy to elide.
        elided = self.placement.size > _PRINTED
        indices = [np.r_[: _EDGE + 1, n - _EDGE : n] if n > 2 * _EDGE else np.arange(n) for n in self.shape]
        shown = self.at(self.placement.offsets(indices)) if elided else self.gather()
        values = np.array2string(shown, separator=", ", threshold=0 if elided else _PRINTED, edgeitems=_EDGE)
        return f"Tensor({kind}{self.placement.describe()}, shape {self.shape}, {self.dtype})\n{values}"

    def _repr_html_(self) -> str:
        from layoutkit.drawing import tensor_html  # only now, to keep `import layoutkit` quick

        return tensor_html(self)


# Runs an operation, given its kind of problem, options and inputs, and then `layout`, `out`, `req` and `backend`.
apply: Callable[..., Any] = partial(dispatch.run, Tensor)


def tensor(array: TensorLike, layout: LayoutLike = None) -> Tensor:
    """The array as a tensor, with no copy; or, given a layout, a copy of its values stored in that layout.

    The array's axes are in logical order. Memory that is already in a layout goes to `from_buffer`. A byte-swapped
    or unaligned array cannot be viewed, so it gives a read-only copy.

    >>> lk.tensor(np.ones((1, 20, 5, 5), "float32"), "nChw8c").layout
    Layout('nChw8c', (1, 20, 5, 5))
    """
    return as_tensor(array) if layout is None else as_tensor(array)._copy(layout)


def from_buffer(raw: Any, layout: LayoutLike, shape: Iterable[int] | None = None, dtype: Any = None) -> Tensor:
    """A tensor over memory that is already in this layout, with no copy. Bytes need a `dtype`.

    The shape can be left out if the array has the layout's physical shape.

    >>> lk.from_buffer(np.zeros((1, 224, 224, 3), "uint8"), "nhwc").shape
    (1, 3, 224, 224)
    """
    try:
        array = arrays.raw_array(raw, dtype)
        chosen = arrays.layout_of_buffer(array, layout, shape)
        array = arrays.physical_array(array, chosen)
    except (TypeError, ValueError) as error:
        raise naming("from_buffer", error) from None
    if array.flags.c_contiguous:
        flat = as_tensor(array.reshape(-1))
        return Tensor(dense(chosen.format, chosen.shape, flat.dtype), flat.address, flat.owner, flat.writable)
    view = as_tensor(array.transpose(np.argsort(chosen.format.order)))
    return view._view(0, place(chosen.format, view.dtype, view.placement.axes, False, False))


def zeros(shape: int | Iterable[int], layout: LayoutLike = None, dtype: DTypeLike = "float32") -> Tensor:
    """A new tensor of zeros.

    >>> lk.zeros((1, 3, 2, 2), "nChw8c").buffer.size
    32
    """
    chosen = Layout(layout, shape)
    result = Tensor.allocate(dense(chosen.format, chosen.shape, as_dtype(dtype)))
    result.buffer.view(np.uint8).fill(0)
    return result


def constant(array: TensorLike, layout: LayoutLike = None) -> Tensor:
    """A private, read-only copy that keeps each packed form that an operation makes of it. Use it for weights.

    >>> w = lk.constant(np.ones((8, 3, 3, 3), "float32"))
    >>> lk.conv(np.ones((1, 3, 3, 3), "float32"), w).numpy().ravel()[:2]
    array([27., 27.], dtype=float32)
    """
    source = as_tensor(array)
    if layout is not None or not source.placement.dense or source.placement.has_padding:
        return _frozen(source._copy(layout))
    copy = Tensor.allocate(source.placement.compact())
    copy.buffer[...] = source.buffer  # by NumPy, so that loading weights compiles nothing
    return _frozen(copy)


# Pickles name the public constructors, so this file is free to move.
Tensor.__module__ = from_buffer.__module__ = constant.__module__ = "layoutkit"


def as_tensor(value: TensorLike, dtype: np.dtype[Any] | None = None) -> Tensor:
    """The value as a tensor. Python numbers and lists of them take the `dtype`."""
    return arrays.as_storage(value, Tensor, dtype)


def _frozen(private: Tensor) -> Tensor:
    """A dense tensor that nobody else holds, as a constant."""
    placement = dense(private.layout.format, private.shape, private.dtype, constant=True)
    return Tensor(placement, private.address, private.owner, writable=False)


def _broadcast(source: Tensor, shape: Shape) -> Tensor:
    if source.shape == shape:
        return source
    values = source.numpy()
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0, ...]
    try:
        return as_tensor(np.broadcast_to(values, shape))
    except ValueError:
        raise ValueError(f"a value of shape {source.shape} does not broadcast to shape {shape}") from None
