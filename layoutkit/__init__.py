"""layoutkit: tensor memory layouts, and operations on them by two backends that check each other."""

from importlib import import_module
from typing import TYPE_CHECKING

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

# The tools are imported at first use, to keep `import layoutkit` quick.
_TOOLS = {
    "Mismatch": "parity",
    "Report": "parity",
    "compare": "parity",
    "cross_check": "parity",
    "identify": "parity",
    "read_log": "logs",
    "side_by_side": "drawing",
    "trace": "tracing",
}

if TYPE_CHECKING:
    from layoutkit import testing
    from layoutkit.drawing import side_by_side
    from layoutkit.logs import read_log
    from layoutkit.parity import Mismatch, Report, compare, cross_check, identify
    from layoutkit.tracing import trace
else:

    def __getattr__(name):
        if name == "testing":
            return import_module("layoutkit.testing")
        if name not in _TOOLS:
            raise AttributeError(f"module 'layoutkit' has no attribute {name!r}")
        return getattr(import_module(f"layoutkit.{_TOOLS[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "Layout",
    "LayoutError",
    "Mismatch",
    "Report",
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
    "compare",
    "concat",
    "concat_backward",
    "constant",
    "conv",
    "conv_backward",
    "cross_check",
    "deconv",
    "deconv_backward",
    "from_buffer",
    "get_num_threads",
    "identify",
    "linear",
    "linear_backward",
    "lrn",
    "lrn_backward",
    "max_pool",
    "max_pool_backward",
    "read_log",
    "reorder",
    "set_num_threads",
    "side_by_side",
    "sum",
    "tensor",
    "testing",
    "trace",
    "use_backend",
    "zeros",
]
