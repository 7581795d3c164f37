"""One frozen, validated description for each operation: shapes, parameters and result shapes, but no data."""

from layoutkit.problems.base import Operand, Problem, Result
from layoutkit.problems.convolution import Conv, ConvBackward, Deconv, DeconvBackward, Linear, LinearBackward
from layoutkit.problems.movement import Concat, ConcatBackward, Reorder, Sum
from layoutkit.problems.normalization import (
    BatchNorm,
    BatchNormBackward,
    BatchNormTraining,
    BatchNormTrainingBackward,
    Lrn,
    LrnBackward,
    Normalization,
)
from layoutkit.problems.pointwise import ACTIVATIONS, DEFAULT_SLOPE, Activation, ActivationBackward
from layoutkit.problems.pooling import AvgPool, AvgPoolBackward, MaxPool, MaxPoolBackward, Pool, PoolBackward
from layoutkit.problems.window import Window

__all__ = [
    "ACTIVATIONS",
    "DEFAULT_SLOPE",
    "Activation",
    "ActivationBackward",
    "AvgPool",
    "AvgPoolBackward",
    "BatchNorm",
    "BatchNormBackward",
    "BatchNormTraining",
    "BatchNormTrainingBackward",
    "Concat",
    "ConcatBackward",
    "Conv",
    "ConvBackward",
    "Deconv",
    "DeconvBackward",
    "Linear",
    "LinearBackward",
    "Lrn",
    "LrnBackward",
    "MaxPool",
    "MaxPoolBackward",
    "Normalization",
    "Operand",
    "Pool",
    "PoolBackward",
    "Problem",
    "Reorder",
    "Result",
    "Sum",
    "Window",
]
