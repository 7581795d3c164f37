"""Convolution, its transpose and the linear layer, forward and backward."""

from layoutkit.ops.keywords import Layouts, Outs, Padding, Reqs, Sizes
from layoutkit.problems import Conv, ConvBackward, Deconv, DeconvBackward, Linear, LinearBackward
from layoutkit.tensors import LayoutLike, Tensor, TensorLike, apply


def conv(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    residual: TensorLike = None,
    activation: str | None = None,
    algorithm: str = "auto",
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """`activation(conv(x, w) + bias + residual)` in 1-D, 2-D or 3-D.

    `w` is `(out, in / groups, ...)` or `(groups, out / groups, in / groups, ...)`. `algorithm` is `"auto"`,
    `"direct"`, which is exact on small integers, or `"winograd"`, for 3×3 kernels of stride 1.

    >>> lk.conv([[[1.0, 2.0, 3.0, 4.0]]], [[[1.0, 10.0]]], padding=[(0, 1)]).numpy()
    array([[[21., 32., 43.,  4.]]])
    """
    return apply(
        Conv,
        (stride, padding, dilation, groups, algorithm, activation),
        (x, w, bias, residual),
        layout,
        out,
        req,
        backend,
    )


def conv_backward(
    dy: TensorLike,
    x: TensorLike,
    w: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    algorithm: str = "auto",
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients `dx, dw, dbias` of `conv`.

    >>> dx, dw, dbias = lk.conv_backward([[[1.0, 1.0]]], [[[1.0, 2.0, 3.0]]], [[[1.0, 10.0]]])
    >>> dx.numpy(), dw.numpy(), dbias.numpy()
    (array([[[ 1., 11., 10.]]]), array([[[3., 5.]]]), array([2.]))
    """
    return apply(ConvBackward, (stride, padding, dilation, groups, algorithm), (dy, x, w), layout, out, req, backend)


def deconv(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """Transposed convolution. `w` is `(in, out / groups, ...)` or `(groups, in / groups, out / groups, ...)`.

    >>> lk.deconv([[[1.0, 2.0]]], [[[1.0, 10.0]]], stride=2).numpy()
    array([[[ 1., 10.,  2., 20.]]])
    """
    return apply(Deconv, (stride, padding, output_padding, dilation, groups), (x, w, bias), layout, out, req, backend)


def deconv_backward(
    dy: TensorLike,
    x: TensorLike,
    w: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients `dx, dw, dbias` of `deconv`.

    >>> dx, dw, dbias = lk.deconv_backward(np.ones((1, 1, 4)), [[[1.0, 2.0]]], [[[1.0, 10.0]]], stride=2)
    >>> dx.numpy(), dw.numpy(), dbias.numpy()
    (array([[[11., 11.]]]), array([[[3., 3.]]]), array([4.]))
    """
    return apply(
        DeconvBackward, (stride, padding, output_padding, dilation, groups), (dy, x, w), layout, out, req, backend
    )


def linear(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike = None,
    *,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """`x @ w.T + bias`, with `x` flattened after its first axis, in logical order.

    >>> lk.linear([[1.0, 2.0]], [[1.0, 10.0], [0.0, 1.0]], [100.0, 0.0]).numpy()
    array([[121.,   2.]])
    """
    return apply(Linear, (), (x, w, bias), layout, out, req, backend)


def linear_backward(
    dy: TensorLike,
    x: TensorLike,
    w: TensorLike,
    *,
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients `dx, dw, dbias` of `linear`.

    >>> dx, dw, dbias = lk.linear_backward([[2.0]], [[1.0, 2.0]], [[1.0, 10.0]])
    >>> dx.numpy(), dw.numpy(), dbias.numpy()
    (array([[ 2., 20.]]), array([[2., 4.]]), array([2.]))
    """
    return apply(LinearBackward, (), (dy, x, w), layout, out, req, backend)
