"""Activation functions, forward and backward."""

from layoutkit.problems import DEFAULT_SLOPE, Activation, ActivationBackward
from layoutkit.tensors import LayoutLike, Tensor, TensorLike, apply


def activation(
    x: TensorLike,
    kind: str,
    *,
    slope: float = DEFAULT_SLOPE,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """One of relu, relu6, leaky_relu (which takes the `slope`), sigmoid, tanh, softplus, gelu and silu.

    >>> lk.activation([-1.0, 2.0, np.nan], "relu").numpy()
    array([ 0.,  2., nan])
    """
    return apply(Activation, (kind, slope), (x,), layout, out, req, backend)


def activation_backward(
    dy: TensorLike,
    x: TensorLike,
    kind: str,
    *,
    slope: float = DEFAULT_SLOPE,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The gradient of `activation`.

    >>> lk.activation_backward([5.0, 5.0], [-1.0, 2.0], "leaky_relu", slope=0.1).numpy()
    array([0.5, 5. ])
    """
    return apply(ActivationBackward, (kind, slope), (dy, x), layout, out, req, backend)
