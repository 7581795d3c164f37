"""One row for each operation."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from layoutkit import problems
from layoutkit.cases import draws, notation
from layoutkit.cases.notation import Notation, Sketch
from layoutkit.ops import convolution, movement, normalization, pointwise, pooling

_COMMON = ("xs", "layout", "out", "req", "backend")


@dataclass(frozen=True)
class Operation:
    """A public function, and how to make cases of it. A backward pass makes its cases from those of its `forward`."""

    kind: type[problems.Problem]
    function: Callable[..., Any]
    notation: Notation
    draw: Callable[[Random], Sketch]
    examples: Sequence[Sketch]
    forward: "Operation | None" = None

    @property
    def name(self) -> str:
        return self.kind.name

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Each option's default, in the order that the problem takes them: a fused activation comes last."""
        names = [name for name in self.parameters if name not in (*self.kind.input_names, *_COMMON)]
        return {name: self.parameters[name].default for name in sorted(names, key="activation".__eq__)}

    def and_backward(self, kind: type[problems.Problem], function: Callable[..., Any]) -> list["Operation"]:
        return [self, Operation(kind, function, self.notation, self.draw, self.examples, forward=self)]


# 19 channels leave a partial block of 8 and of 16, and unequal sides tell the axes apart.
_X, _ROW, _VOLUME, _C = (2, 19, 7, 6), (2, 9, 11), (1, 5, 4, 5, 3), (19,)

_ROWS = [
    Operation(
        problems.Reorder,
        movement.reorder,
        notation.REORDER,
        draws.reorder,
        [((_X,), {}), ((_ROW,), {"scale": 0.5}), ((_X,), {"dtype": "int8", "scale": 50.0})],
    ),
    Operation(
        problems.Sum,
        movement.sum,
        notation.SUM,
        draws.sum,
        [((_X, _X), {}), ((_ROW, _ROW, _ROW), {"scales": (1.0, -2.0, 0.5)})],
    ),
    *Operation(
        problems.Concat,
        movement.concat,
        notation.CONCAT,
        draws.concat,
        [((_X, (2, 6, 7, 6)), {}), ((_ROW, (2, 9, 2), _ROW), {"axis": -1})],
    ).and_backward(problems.ConcatBackward, movement.concat_backward),
    *Operation(
        problems.Lrn,
        normalization.lrn,
        notation.LRN,
        draws.lrn,
        [((_X,), {"alpha": 0.5}), ((_ROW,), {"size": 3, "alpha": 2.0, "beta": 0.6, "k": 2.0})],
    ).and_backward(problems.LrnBackward, normalization.lrn_backward),
    *Operation(
        problems.Conv,
        convolution.conv,
        notation.CONV,
        draws.conv,
        [
            ((_X, (19, 19, 3, 3), _C), {"padding": 1}),
            ((_X, (10, 19, 1, 1), (10,), (2, 10, 4, 3)), {"stride": 2, "activation": "relu"}),
            ((_X, (19, 1, 3, 3)), {"padding": 1, "groups": 19}),
            ((_ROW, (6, 3, 3), (6,)), {"padding": ((2, 1),), "dilation": 2, "groups": 3}),
            ((_VOLUME, (9, 5, 2, 3, 1)), {"stride": (1, 2, 1), "padding": (0, 1, 0)}),
        ],
    ).and_backward(problems.ConvBackward, convolution.conv_backward),
    *Operation(
        problems.Deconv,
        convolution.deconv,
        notation.DECONV,
        draws.deconv,
        [
            ((_X, (19, 10, 3, 3), (10,)), {"stride": 2, "padding": 1, "output_padding": 1}),
            ((_ROW, (9, 2, 3)), {"dilation": 2, "groups": 3}),
        ],
    ).and_backward(problems.DeconvBackward, convolution.deconv_backward),
    *Operation(
        problems.Linear,
        convolution.linear,
        notation.LINEAR,
        draws.linear,
        [((_X, (10, 19 * 7 * 6), (10,)), {}), (((5, 19), (21, 19)), {})],
    ).and_backward(problems.LinearBackward, convolution.linear_backward),
    *Operation(
        problems.BatchNorm,
        normalization.batch_norm,
        notation.BATCH_NORM,
        draws.batch_norm,
        [((_X, _C, _C, _C, _C), {}), ((_ROW, (9,), (9,)), {"eps": 1e-3, "activation": "relu"})],
    ).and_backward(problems.BatchNormBackward, normalization.batch_norm_backward),
    *Operation(
        problems.BatchNormTraining,
        normalization.batch_norm_training,
        notation.BATCH_NORM_TRAINING,
        draws.batch_norm_training,
        [((_X, _C, _C), {}), ((_ROW,), {"eps": 1e-3})],
    ).and_backward(problems.BatchNormTrainingBackward, normalization.batch_norm_training_backward),
    *Operation(
        problems.MaxPool,
        pooling.max_pool,
        notation.POOL,
        draws.max_pool,
        [
            ((_X,), {"kernel": 3, "stride": 2, "padding": 1}),
            ((_ROW,), {"kernel": 2, "stride": 3, "dilation": 2, "ceil_mode": True}),
            ((_VOLUME,), {"kernel": 2}),
        ],
    ).and_backward(problems.MaxPoolBackward, pooling.max_pool_backward),
    *Operation(
        problems.AvgPool,
        pooling.avg_pool,
        notation.POOL,
        draws.avg_pool,
        [
            ((_X,), {"kernel": 3, "stride": 2, "padding": 1}),
            ((_ROW,), {"kernel": 4, "stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False}),
            ((_VOLUME,), {"kernel": 2}),
        ],
    ).and_backward(problems.AvgPoolBackward, pooling.avg_pool_backward),
    *Operation(
        problems.Activation,
        pointwise.activation,
        notation.ACTIVATION,
        draws.activation,
        [((_X,), {"kind": kind}) for kind in problems.ACTIVATIONS],
    ).and_backward(problems.ActivationBackward, pointwise.activation_backward),
]

OPERATIONS = {row.name: row for row in _ROWS}


def row_of(operation: str) -> Operation:
    return OPERATIONS[problems.base.choice("the operation", operation, OPERATIONS)]
