"""layoutkit: tensor memory layouts, and operations on them by two backends that check each other."""

from layoutkit.dispatch.mode import use_backend
from layoutkit.errors import LayoutError, Unsupported
from layoutkit.layout import Layout
from layoutkit.ops.convolution import conv, conv_backward, deconv, deconv_backward, linear, linear_backward
from layoutkit.ops.movement import concat, concat_backward, reorder, sum
from layoutkit.ops.normalization import (
    batch_norm,
    batch_norm_backward,
    batch_norm_training,
    batch_norm_training_backward,
    lrn,
    lrn_backward,
)
from layoutkit.ops.pointwise import activation, activation_backward
from layoutkit.ops.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward
from layoutkit.tensors import Tensor, constant, from_buffer, tensor, zeros
from layoutkit.threads import get_num_threads, set_num_threads

__all__ = [
    "Layout",
    "LayoutError",
    "Tensor",
    "Unsupported",
    "activation",
    "activation_backward",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm",
    "batch_norm_backward",
    "batch_norm_training",
    "batch_norm_training_backward",
    "concat",
    "concat_backward",
    "constant",
    "conv",
    "conv_backward",
    "deconv",
    "deconv_backward",
    "from_buffer",
    "get_num_threads",
    "linear",
    "linear_backward",
    "lrn",
    "lrn_backward",
    "max_pool",
    "max_pool_backward",
    "reorder",
    "set_num_threads",
    "sum",
    "tensor",
    "use_backend",
    "zeros",
]
