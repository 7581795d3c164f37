"""Max and average pooling, forward and backward."""

from layoutkit.ops.keywords import Padding, Sizes
from layoutkit.problems import AvgPool, AvgPoolBackward, MaxPool, MaxPoolBackward
from layoutkit.tensors import LayoutLike, Tensor, TensorLike, apply


def max_pool(
    x: TensorLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The largest value in each window, or NaN if it holds one. The stride defaults to the kernel.

    >>> lk.max_pool([[[1.0, 3.0, 2.0, 0.0]]], 2).numpy()
    array([[[3., 2.]]])
    """
    return apply(MaxPool, (kernel, stride, padding, dilation, ceil_mode), (x,), layout, out, req, backend)


def max_pool_backward(
    dy: TensorLike,
    x: TensorLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The gradient of `max_pool`. In a tie, it goes to the window's first maximum.

    >>> lk.max_pool_backward([[[5.0, 7.0]]], [[[1.0, 3.0, 2.0, 0.0]]], 2).numpy()
    array([[[0., 5., 7., 0.]]])
    """
    return apply(MaxPoolBackward, (kernel, stride, padding, dilation, ceil_mode), (dy, x), layout, out, req, backend)


def avg_pool(
    x: TensorLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The mean of each window. The stride defaults to the kernel.

    >>> lk.avg_pool([[[1.0, 3.0, 2.0, 0.0]]], 2).numpy()
    array([[[2., 1.]]])
    """
    return apply(AvgPool, (kernel, stride, padding, ceil_mode, count_include_pad), (x,), layout, out, req, backend)


def avg_pool_backward(
    dy: TensorLike,
    x: TensorLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The gradient of `avg_pool`.

    >>> lk.avg_pool_backward([[[2.0, 6.0]]], np.zeros((1, 1, 4)), 2).numpy()
    array([[[1., 1., 3., 3.]]])
    """
    return apply(
        AvgPoolBackward, (kernel, stride, padding, ceil_mode, count_include_pad), (dy, x), layout, out, req, backend
    )
