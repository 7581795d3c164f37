"""The command line. Each command is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from layoutkit.errors import Unsupported

_COMMANDS = {
    "check": "run every operation on both backends, and compare the results",
    "explain": "show what a format tag means",
    "bench": "time the Numba backend beside the bare oneDNN call",
    "log": "read an ONEDNN_VERBOSE log, and replay it",
    "info": "show the versions, the processor and the backends",
}


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0 for success, 1 for a mismatch and 2 for bad input."""
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page has no arrows
    parser = argparse.ArgumentParser("layoutkit", description="Explore, check and time tensor memory layouts.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:  # only the chosen command is imported, so that `explain` starts at once
            import_module(f"{__name__}.{name}").configure(command)
    arguments = parser.parse_args(argv)
    try:
        return int(import_module(f"{__name__}.{arguments.command}").run(arguments))
    except BrokenPipeError:  # as under `| head`; the redirection keeps the last flush quiet
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, MemoryError, Unsupported) as error:
        print(f"layoutkit {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
