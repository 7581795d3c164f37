"""Finding the exec lines in a stream of any length, among whatever else a program printed."""

import re
from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper
from typing import BinaryIO

from layoutkit.logs.primitives import LoggedStep, read_step
from layoutkit.wording import counted

_LONGEST_LINE = 2**20  # characters; a longer line is read in pieces
_EXEC = re.compile(r"dnnl?_verbose,(?:v1,)?(?:[0-9]+(?:[.,][0-9]+)?,)?(?:(primitive|graph|ukernel),)?exec,")
_ALTERED = re.compile(r"dnnl?_verbose[,;\t\"|].{0,60}\bexec[,;\t\"|]")
_HOW = (
    "Make a log with `ONEDNN_VERBOSE=1 python your_program.py > run.log` (DNNL_VERBOSE or MKLDNN_VERBOSE for old "
    "versions), and keep it as plain text"
)


class Reader:
    """The steps of a log, one at a time. Afterwards, `notes` says what was left out."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        # The lines that matter are ASCII, so the program's own output may be in any encoding.
        self.text = TextIOWrapper(file, encoding="utf-8", errors="replace")
        self.name = name
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[LoggedStep]:
        count = others = 0
        damage = None  # the last exec line may be cut off, but no other
        for number, line in enumerate(iter(partial(self.text.readline, _LONGEST_LINE), ""), 1):
            start = _EXEC.search(line)
            if start is None:
                self._check_other(number, line)
            elif start[1] not in (None, "primitive"):
                others += 1
            elif damage:
                raise ValueError(f"{self.name}: {damage}; mend or delete that line")
            else:
                try:
                    step = read_step(line[start.end() :])
                except ValueError as error:
                    damage = f"line {number} is not a whole exec line: {error}"
                    continue
                if line[-1].isdigit():
                    self.notes.append(f"Line {number} has no line end, so its time may be cut short.")
                count += 1
                yield step
        if not count:
            raise ValueError(f"{self.name}: {damage or f'there is no exec line of a oneDNN primitive. {_HOW}'}")
        if damage:
            self.notes.append(f"The last step was left out, because {damage}.")
        if others:
            self.notes.append(f"Left out {counted(others, 'graph or ukernel line')}: only primitives are read.")

    def _check_other(self, number: int, line: str) -> None:
        """Refuse an exec line in a form that cannot be read, so that it is not lost among other output."""
        if "\0" in line and "_verbose" not in line and "_verbose" in line.replace("\0", ""):
            raise ValueError(
                f"{self.name}: the log is in UTF-16 or UTF-32, as PowerShell's > writes it. Save it as UTF-8, "
                "as with `Get-Content run.log | Set-Content -Encoding utf8 utf8.log`"
            )
        if _ALTERED.search(line):
            raise ValueError(
                f"{self.name}: line {number} is an exec line in an unknown form; "
                "keep the log as oneDNN wrote it, with commas and no quotes"
            )
