"""Local response normalization and batch normalization, forward and backward."""

from collections.abc import Sequence

from layoutkit.ops.keywords import Layouts, Outs, Reqs
from layoutkit.problems import (
    BatchNorm,
    BatchNormBackward,
    BatchNormTraining,
    BatchNormTrainingBackward,
    Lrn,
    LrnBackward,
)
from layoutkit.tensors import LayoutLike, Tensor, TensorLike, apply


def lrn(
    x: TensorLike,
    size: int | Sequence[int] = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """`x * (k + alpha / size * sum of x ** 2 over the neighbouring channels) ** -beta`.

    `size` is odd, or the numbers of channels `(before, after)`.

    >>> lk.lrn([[1.0, 2.0]], size=3, alpha=3, beta=1, k=3).numpy()
    array([[0.125, 0.25 ]])
    """
    return apply(Lrn, (size, alpha, beta, k), (x,), layout, out, req, backend)


def lrn_backward(
    dy: TensorLike,
    x: TensorLike,
    size: int | Sequence[int] = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """The gradient of `lrn`.

    >>> lk.lrn_backward([[1.0]], [[1.0]], size=1, alpha=1, beta=1, k=3).numpy()
    array([[0.125]])
    """
    return apply(LrnBackward, (size, alpha, beta, k), (dy, x), layout, out, req, backend)


def batch_norm(
    x: TensorLike,
    mean: TensorLike,
    var: TensorLike,
    gamma: TensorLike = None,
    beta: TensorLike = None,
    *,
    eps: float = 1e-5,
    activation: str | None = None,
    layout: LayoutLike = None,
    out: TensorLike = None,
    req: str = "write",
    backend: str = "auto",
) -> Tensor:
    """`activation((x - mean) / sqrt(var + eps) * gamma + beta)`, with given statistics for each channel.

    >>> lk.batch_norm([[[1.0, 5.0]]], [3.0], [4.0], eps=0).numpy()
    array([[[-1.,  1.]]])
    """
    return apply(BatchNorm, (eps, activation), (x, mean, var, gamma, beta), layout, out, req, backend)


def batch_norm_backward(
    dy: TensorLike,
    x: TensorLike,
    mean: TensorLike,
    var: TensorLike,
    gamma: TensorLike = None,
    *,
    eps: float = 1e-5,
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients `dx, dgamma, dbeta` of `batch_norm`.

    >>> dx, dgamma, dbeta = lk.batch_norm_backward([[[1.0, 1.0]]], [[[1.0, 3.0]]], [0.0], [1.0], [2.0], eps=0)
    >>> dx.numpy(), dgamma.numpy(), dbeta.numpy()
    (array([[[2., 2.]]]), array([4.]), array([2.]))
    """
    return apply(BatchNormBackward, (eps,), (dy, x, mean, var, gamma), layout, out, req, backend)


def batch_norm_training(
    x: TensorLike,
    gamma: TensorLike = None,
    beta: TensorLike = None,
    *,
    eps: float = 1e-5,
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """Batch normalization by the statistics of `x` itself. It returns `y, mean, var`; the variance is the biased one.

    >>> y, mean, var = lk.batch_norm_training([[[1.0, 5.0]]], eps=0)
    >>> y.numpy(), mean.numpy(), var.numpy()
    (array([[[-1.,  1.]]]), array([3.]), array([4.]))
    """
    return apply(BatchNormTraining, (eps,), (x, gamma, beta), layout, out, req, backend)


def batch_norm_training_backward(
    dy: TensorLike,
    x: TensorLike,
    gamma: TensorLike = None,
    *,
    eps: float = 1e-5,
    layout: Layouts = None,
    out: Outs = None,
    req: Reqs = "write",
    backend: str = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients `dx, dgamma, dbeta` of `batch_norm_training`, through the statistics.

    >>> dx, dgamma, dbeta = lk.batch_norm_training_backward([[[0.0, 2.0]]], [[[1.0, 5.0]]], eps=0)
    >>> dgamma.numpy(), dbeta.numpy()
    (array([2.]), array([2.]))
    """
    return apply(BatchNormTrainingBackward, (eps,), (dy, x, gamma), layout, out, req, backend)
