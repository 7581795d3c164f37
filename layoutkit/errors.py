"""The exceptions that are layoutkit's own, and how an error gets the name of its function."""


class LayoutError(ValueError):
    """A tag or a shape that describes no layout.

    >>> lk.Layout("nChw", (1, 8, 2, 2))
    Traceback (most recent call last):
    layoutkit.errors.LayoutError: tag 'nChw' has a capital 'C' but no block for it; write 'nchw', or 'nChw8c'
    """


class Unsupported(Exception):
    """The chosen backend or algorithm cannot compute this case. The message says why.

    >>> lk.conv(np.ones((1, 1, 5, 5)), np.ones((1, 1, 5, 5)), algorithm="winograd")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    layoutkit.errors.Unsupported: conv: ...
    """


def naming(function: str, error: Exception) -> Exception:
    """The same error, with the public function's name before the bare fact. Others' classes keep their own text."""
    if type(error) in (ValueError, TypeError, MemoryError, Unsupported, LayoutError):
        error.args = (f"{function}: {error}",)
    return error
