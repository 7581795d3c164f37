"""Reading the logs that oneDNN writes under `ONEDNN_VERBOSE=1`, and replaying them."""

from os import PathLike

from layoutkit.logs.reader import Reader
from layoutkit.tracing import Steps

__all__ = ["read_log"]


def read_log(path: str | PathLike[str]) -> Steps:
    """A step for each exec line of an `ONEDNN_VERBOSE` log. The list prints as a summary, as `layoutkit log` does.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "run.log")
    ...     _ = path.write_text("onednn_verbose,exec,cpu,reorder,jit:uni,undef,"
    ...                         "src_f32::blocked:abcd::f0 dst_f32::blocked:aBcd8b::f0,,,1x16x5x5,0.25\\n")
    ...     [step] = lk.read_log(path)
    >>> step.operation, step.layouts, step.seconds
    ('reorder', 'nchw (abcd) → nChw8c (aBcd8b)', 0.00025)
    """
    with open(path, "rb") as file:
        reader = Reader(file, str(path))
        steps = Steps(reader)
    steps.notes = reader.notes
    return steps
