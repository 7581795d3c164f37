"""The part of oneDNN's C interface that the backend uses. It is the same in every 3.x release."""

import ctypes
from collections.abc import Iterable
from ctypes import c_char_p, c_float, c_int, c_int64, c_size_t, c_uint, c_void_p
from enum import IntEnum, IntFlag
from typing import Any

MAX_DIMS = 12
CPU_ENGINE = 1
IN_ORDER_STREAM = 1
TAG_ANY = 1
USER_SCRATCHPAD = 1
DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
RUNTIMES = {1: "sequential", 2: "OpenMP", 4: "TBB"}  # those that run on plain memory, and return when done
OUT_OF_MEMORY = 1
STATUSES = {2: "invalid arguments", 3: "unimplemented", 5: "runtime error"}


class Propagation(IntEnum):
    TRAINING = 64
    INFERENCE = 96
    BACKWARD = 128


class Algorithm(IntEnum):
    CONVOLUTION = 0x1
    DECONVOLUTION = 0xA
    RELU = 0x20
    TANH = 0x21
    SOFT_RELU = 0x27
    LOGISTIC = 0x29
    SWISH = 0x2C
    CLIP = 0x2F  # `clip_v2`, whose gradient is zero at both bounds
    GELU_ERF = 0x31
    MAX_POOL = 0x1FF
    AVG_POOL_WITH_PADDING = 0x2FF
    AVG_POOL_WITHOUT_PADDING = 0x3FF
    LRN_ACROSS_CHANNELS = 0xAFF


class Normalize(IntFlag):
    GIVEN_STATISTICS = 1
    SCALE = 2
    SHIFT = 4


class Arg(IntEnum):
    SRC = 1
    DST = 17
    WEIGHTS = 33
    BIAS = 41
    MEAN = 49
    VARIANCE = 50
    SCALE = 51
    SHIFT = 52
    WORKSPACE = 64
    SCRATCHPAD = 80
    DIFF_SRC = 129
    DIFF_DST = 145
    DIFF_WEIGHTS = 161
    DIFF_BIAS = 169
    DIFF_SCALE = 255
    DIFF_SHIFT = 256
    FIRST_OF_MANY = 1024  # the sources of a sum or a concat count up from here
    SRC_SCALES = 4096 | SRC


class Query(IntEnum):
    STRIDES = 14
    IMPLEMENTATION = 8
    ARGUMENT = 255
    RANK = 256
    DIMS = 257
    BLOCK_COUNT = 263
    BLOCK_SIZES = 264
    BLOCK_AXES = 265


class Version(ctypes.Structure):
    _fields_ = (("major", c_int), ("minor", c_int), ("patch", c_int), ("hash", c_char_p), ("cpu_runtime", c_uint))


class Argument(ctypes.Structure):
    _fields_ = (("id", c_int), ("memory", c_void_p))


def dims(values: Iterable[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * MAX_DIMS)(*values)


# Each function's result and parameters, one letter each. Handles and arrays are all pointers.
_TYPES: dict[str, Any] = {"p": c_void_p, "i": c_int, "l": c_int64, "f": c_float, "z": c_size_t, "s": c_char_p}
_SIGNATURES = {
    "engine_create": "i:piz",
    "stream_create": "i:ppi",
    "stream_destroy": "i:p",
    "memory_create": "i:pppp",
    "memory_set_data_handle": "i:pp",
    "memory_destroy": "i:p",
    "memory_desc_create_with_tag": "i:pipii",
    "memory_desc_create_with_string_tag": "i:pipis",  # exported by every 3.x, though no header declares it
    "memory_desc_create_with_strides": "i:pipip",
    "memory_desc_create_submemory": "i:pppp",
    "memory_desc_get_size": "z:p",
    "memory_desc_query": "i:pip",
    "memory_desc_destroy": "i:p",
    "post_ops_create": "i:p",
    "post_ops_append_sum": "i:pfii",
    "post_ops_append_eltwise": "i:piff",
    "post_ops_destroy": "i:p",
    "primitive_attr_create": "i:p",
    "primitive_attr_set_scratchpad_mode": "i:pi",
    "primitive_attr_set_fpmath_mode": "i:pi",
    "primitive_attr_set_scales_mask": "i:pii",
    "primitive_attr_set_post_ops": "i:pp",
    "primitive_attr_destroy": "i:p",
    "primitive_desc_query": "i:piip",
    "primitive_desc_query_md": "p:pii",
    "primitive_desc_destroy": "i:p",
    "primitive_create": "i:pp",
    "primitive_execute": "i:ppip",
    "primitive_destroy": "i:p",
}
# `dnnl_<kind>_primitive_desc_create` takes the result, these parameters, and the attributes.
_PRIMITIVES = {
    "reorder": "pppp",
    "sum": "ppipp",
    "concat": "ppiip",
    "convolution_forward": "piipppppppp",
    "convolution_backward_data": "pipppppppp",
    "convolution_backward_weights": "pippppppppp",
    "deconvolution_forward": "piipppppppp",
    "deconvolution_backward_data": "pipppppppp",
    "deconvolution_backward_weights": "pippppppppp",
    "inner_product_forward": "pipppp",
    "inner_product_backward_data": "ppppp",
    "inner_product_backward_weights": "pppppp",
    "eltwise_forward": "piippff",
    "eltwise_backward": "pipppffp",
    "pooling_forward": "piippppppp",
    "pooling_backward": "pipppppppp",
    "lrn_forward": "piipplfff",
    "lrn_backward": "pippplfffp",
    "batch_normalization_forward": "pippfi",
    "batch_normalization_backward": "pipppfip",
}


def bind(library: ctypes.CDLL) -> dict[str, Any]:
    """The typed functions of a loaded library, by their names without `dnnl_`."""
    creators = {f"{kind}_primitive_desc_create": f"i:p{letters}p" for kind, letters in _PRIMITIVES.items()}
    functions = {}
    for name, signature in (_SIGNATURES | creators).items():
        result, _, parameters = signature.partition(":")
        functions[name] = function = library[f"dnnl_{name}"]
        function.restype, function.argtypes = _TYPES[result], [_TYPES[letter] for letter in parameters]
    return functions
