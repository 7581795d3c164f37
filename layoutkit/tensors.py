"""The tensor: memory in some layout, with views and the NumPy, DLPack and pickle protocols."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layoutkit import arrays, dispatch, views
from layoutkit.dtypes import CONVERTED, as_dtype
from layoutkit.layout import Layout, Shape, as_shape
from layoutkit.memory import address_of
from layoutkit.placement import Placement, dense, place
from layoutkit.problems import Problem, Reorder, Sum
from layoutkit.storage import Storage

TensorLike = Any  # a Tensor, a NumPy or DLPack array, or nested lists of numbers
LayoutLike = str | Layout | None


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

    @property
    def buffer(self) -> NDArray[Any]:
        """The flat physical memory, padding included. It is not a copy."""
        if not self.placement.dense:
            raise ValueError(f"this {self.placement.describe()} has no dense buffer of its own; its .copy() has")
        return self.memory()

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
        sizes = _resolve_shape(shape[0] if len(shape) == 1 and isinstance(shape[0], Iterable) else shape, self.shape)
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
        return _frozen(copy) if self.placement.constant and not writable else Tensor(*_parts(copy), writable)

    def __getitem__(self, key: Any) -> "Tensor":
        return self._view(*views.index(self.placement, key))

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        destination, source = self[key], as_tensor(value, self.dtype)
        if not self.writable:
            raise ValueError("this tensor is read-only: a constant, a read-only array or a copy that reshape made")
        if source.address == destination.address and source.placement.matches(destination.placement):
            return  # the second half of `x[key] += y`
        if source.dtype != self.dtype and not {source.dtype.name, self.dtype.name} <= set(CONVERTED):
            source = as_tensor(source.numpy().astype(self.dtype, casting="same_kind"))
        apply(Reorder, (self.dtype, None), (_broadcast(source, destination.shape),), out=destination, backend="numba")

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

    def __add__(self, other: TensorLike) -> "Tensor":
        result: Tensor = apply(Sum, (None,), (self, self._addend(other)))
        return result

    __radd__ = __add__

    def __iadd__(self, other: TensorLike) -> "Tensor":
        apply(Sum, (None,), (self, self._addend(other)), out=self)
        return self

    def _addend(self, other: TensorLike) -> "Tensor":
        return _broadcast(as_tensor(other, self.dtype), self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(copy), dtype, copy=False if copy is False else None)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        # PyTorch aborts on a negative stride, and ignores the read-only flag that would protect a constant.
        strides = self.placement.strides
        shareable = strides is not None and min(strides, default=0) >= 0 and not self.placement.constant
        if copy is False and not shareable:
            raise BufferError("DLPack needs a copy of a blocked tensor, a reversed view or a constant")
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
        values = np.array2string(self.numpy(), separator=", ", threshold=200)
        return f"Tensor({kind}{self.placement.describe()}, shape {self.shape}, {self.dtype})\n{values}"

    def _repr_html_(self) -> str:
        from layoutkit.drawing import tensor_html  # only now, to keep `import layoutkit` quick

        return tensor_html(self)


_NEED_NO_CONVERSION = frozenset([Tensor, type(None)])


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
        raise type(error)(f"from_buffer: {error}") from None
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
    if type(value) is not np.ndarray:
        if isinstance(value, Tensor):
            return value
        value = arrays.as_array(value, dtype)
    placement, flags = arrays.placement_of(value.shape, value.strides, value.dtype), value.flags
    if placement is None or not flags.aligned:
        return Tensor(*_parts(as_tensor(value.astype(as_dtype(value.dtype)))), writable=False)
    return Tensor(placement, address_of(value), value, flags.writeable)


def apply(
    kind: type[Problem],
    options: tuple[Any, ...],
    inputs: Sequence[TensorLike],
    layout: Any = None,
    out: Any = None,
    req: Any = "write",
    backend: str = "auto",
) -> Any:
    """Run an operation on operands as the user gave them."""
    for x in inputs:
        if type(x) is not Tensor and x is not None:
            inputs = _as_operands(kind, inputs)
            break
    if out is None:
        results = dispatch.run(kind, options, inputs, layout, (), req, backend, Tensor)
    elif type(out) is tuple and _NEED_NO_CONVERSION.issuperset(map(type, out)):
        results = dispatch.run(kind, options, inputs, layout, out, req, backend, Tensor)
    elif type(out) is Tensor:
        results = dispatch.run(kind, options, inputs, layout, (out,), req, backend, Tensor)
    else:
        given = out if isinstance(out, tuple | list) else (out,)
        outs, unviewable = zip(*[_as_out(kind, entry) for entry in given or (None,)], strict=True)
        results = dispatch.run(kind, options, inputs, layout, outs, req, backend, Tensor)
        for array, result in zip(unviewable, results, strict=False):
            if array is not None and result is not None:
                array[...], result.writable = result.numpy(), False
    return results[0] if kind.single else tuple(results)


def _as_operands(kind: type[Problem], inputs: Sequence[TensorLike]) -> list[Tensor | None]:
    """Lists have no dtype of their own, so they take that of the arrays beside them."""
    try:
        operands: list[Any] = []
        lists = []
        for x in inputs:
            if isinstance(x, (list, tuple)):
                lists.append(len(operands))
            elif x is not None:
                x = as_tensor(x)
            operands.append(x)
        for position in lists:
            dtypes = [other.dtype for other in operands if isinstance(other, Tensor) and other.dtype.kind == "f"]
            operands[position] = as_tensor(operands[position], dtypes[0] if dtypes else np.dtype("float64"))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{kind.name}: {error}") from None
    return operands


def _as_out(kind: type[Problem], out: Any) -> tuple[Tensor | None, NDArray[Any] | None]:
    """The tensor to write to. If that is only a copy of the caller's array, also the array, to be written after."""
    if out is None or isinstance(out, Tensor):
        return out, None
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"{kind.name}: out must be a tensor or an array, not {type(out).__name__}")
    array = arrays.as_array(out)
    result = as_tensor(array)
    if result.owner is array:
        return result, None
    result.writable = array.flags.writeable
    return result, array


def _parts(source: Tensor) -> tuple[Placement, int, object]:
    return source.placement, source.address, source.owner


def _frozen(private: Tensor) -> Tensor:
    """A dense tensor that nobody else holds, as a constant."""
    placement = dense(private.layout.format, private.shape, private.dtype, constant=True)
    return Tensor(placement, private.address, private.owner, writable=False)


def _broadcast(source: Tensor, shape: Shape) -> Tensor:
    if source.shape == shape:
        return source
    while source.ndim > len(shape) and len(source) == 1:
        source = source[0]
    try:
        return as_tensor(np.broadcast_to(source.numpy(), shape))
    except ValueError:
        raise ValueError(f"a value of shape {source.shape} does not broadcast to shape {shape}") from None


def _resolve_shape(wanted: Iterable[int], shape: Shape) -> Shape:
    """The wanted shape, with any -1 worked out."""
    given = tuple(map(operator.index, wanted))
    known = prod(size for size in given if size != -1)
    sizes = [prod(shape) // known if size == -1 and known > 0 else size for size in given]
    if given.count(-1) > 1 or min(sizes, default=0) < 0 or prod(sizes) != prod(shape):
        raise ValueError(f"reshape: shape {given} cannot hold the {prod(shape)} elements of shape {shape}")
    return as_shape(sizes)
