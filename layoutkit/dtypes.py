"""Which element types layoutkit moves, converts and computes in."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

COMPUTED = ("float32", "float64")
CONVERTED = ("float64", "float32", "float16", "bfloat16", "int32", "int8", "uint8")


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The NumPy dtype, in this machine's byte order, if a tensor can hold it."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # only now, to keep `import layoutkit` quick

        dtype = ml_dtypes.bfloat16
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise TypeError(f"{reprlib.repr(dtype)} is not a dtype; try one of {', '.join(CONVERTED)}") from None
    if found.hasobject or not found.itemsize or found.subdtype:
        raise TypeError(f"dtype {found} is not a plain value of fixed size; convert to one of {', '.join(CONVERTED)}")
    return found if found.isnative else found.newbyteorder("=")
