"""Operations that move or add whole tensors."""

from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike, DTypeLike

from layoutkit.ops.keywords import Layouts, Outs, Reqs
from layoutkit.problems import Concat, ConcatBackward, Reorder, Sum
from layoutkit.tensors import LayoutLike, Tensor, TensorLike, apply


def reorder(
    x: TensorLike,
    layout: LayoutLike = None,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """A copy in another layout or dtype. With `out`, the dtype is that of `out`.

    `scale` multiplies the values first: one number, or one for each channel. Conversion to an integer rounds half
    to even and saturates, and NaN becomes 0.

    >>> lk.reorder(np.array([0.25, 1.25, 99.0], "float32"), dtype="int8", scale=2).numpy()
    array([  0,   2, 127], dtype=int8)
    """
    return apply(Reorder, (dtype, scale), (x,), layout, out, req, backend)


def sum(
    xs: Iterable[TensorLike],
    scales: ArrayLike | None = None,
    *,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The sum of tensors of one shape, in any layouts, each times its scale.

    >>> lk.sum([[1.0, 2.0], [10.0, 20.0]], scales=[1, -1]).numpy()
    array([ -9., -18.])
    """
    return apply(Sum, (scales,), _listed("sum", xs), layout, out, req, backend)


def concat(
    xs: Iterable[TensorLike],
    axis: int = 1,
    *,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The tensors, in any layouts, end to end along an axis.

    >>> lk.concat([np.zeros((1, 1)), np.ones((1, 2))]).numpy()
    array([[0., 1., 1.]])
    """
    return apply(Concat, (axis,), _listed("concat", xs), layout, out, req, backend)


def concat_backward(
    dy: TensorLike,
    xs: Iterable[TensorLike],
    axis: int = 1,
    *,
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, ...]:
    """The gradient of each input of `concat`: its own part of `dy`, in its own format.

    >>> [dx.numpy() for dx in lk.concat_backward([[1.0, 2.0, 3.0]], [np.zeros((1, 1)), np.zeros((1, 2))])]
    [array([[1.]]), array([[2., 3.]])]
    """
    return apply(ConcatBackward, (axis,), [dy, *_listed("concat_backward", xs)], layout, out, req, backend)


def _listed(operation: str, xs: Iterable[TensorLike]) -> Sequence[TensorLike]:
    if type(xs) is list:
        return xs
    if hasattr(xs, "shape") or not isinstance(xs, Iterable):
        raise TypeError(f"{operation}: xs must be a list of tensors, such as [a, b], not one {type(xs).__name__}")
    return list(xs)
