"""Start-up, planning and memory. Each figure comes from a new process, and a time includes its imports."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from reporting import Row, parse, report

TIMED = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
EXPLAIN = "import layoutkit as lk; lk.Layout('nChw8c', (1, 20, 5, 5))._repr_html_()"
SETUP = "import numpy as np, layoutkit as lk; w = lk.constant(np.ones((64, 64, 3, 3), 'float32'))"
CALLS = {
    "reorder": "lk.reorder(x, 'nChw8c', backend='numba')",
    "conv": "lk.conv(x, w, padding=1, backend='numba')",
}
PLANNING = """
import statistics, time
def first_call(width):
    x = np.ones((1, 64, 8, width), 'float32')
    start = time.perf_counter(); {0}; first = time.perf_counter(); {0}
    return (first - start) - (time.perf_counter() - first)
print(statistics.median(map(first_call, range(8, 48))))
"""
# All of a call's memory comes from NumPy, which reports to tracemalloc. The pool is emptied, so that all of it shows.
SCRATCH = """
import tracemalloc
from layoutkit import memory
x = np.ones(({1}, 64, 56, 56), 'float32')
{0}
memory._pool.shelves.clear()
tracemalloc.start()
y = {0}
print((tracemalloc.get_traced_memory()[1] - y.buffer.nbytes) / (x.nbytes + y.buffer.nbytes))
"""
GROWTH = """
from layoutkit.bench import race
small, large = (np.ones((batch, 64, 56, 56), 'float32') for batch in (4, 40))
spare = {{len(x): x.copy() for x in (small, large)}}
times = race([lambda x=x: {0} for x in (small, large)], {1})
print(times[1] / times[0])
"""


def figures(seconds: float, environment: dict[str, str]) -> Iterator[Row]:
    def figure(program: str) -> float:
        command = [sys.executable, "-c", program]
        return float(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)

    def row(what: str, value: float, unit: str, target: str) -> Row:
        return {"what": what, "measured": value, "unit": unit, "target": target}

    turns = [[figure(TIMED.format(program)) for program in (EXPLAIN, "import numpy")] for _ in range(5)]
    ours, numpy = map(min, zip(*turns, strict=True))
    yield row("import, and draw a layout", ours / numpy, "× import numpy", "under 2")
    copy = figure(SETUP + GROWTH.format("np.copyto(spare[len(x)], x)", seconds))
    yield row("NumPy's copy, ten times the data", copy, "× the time", "")
    for (name, call), limit in zip(CALLS.items(), (2, 5), strict=True):
        first = TIMED.format(f"{SETUP}; x = np.ones((1, 64, 56, 56), 'float32'); {call}")
        with tempfile.TemporaryDirectory() as environment["NUMBA_CACHE_DIR"]:
            yield row(f"first {name}, empty kernel cache", figure(first), "s", f"under {limit}")
            yield row(f"first {name}, second process", min(figure(first) for _ in range(3)), "s", "under 1")
            yield row(f"{name}, planning a new shape", 1e3 * figure(SETUP + PLANNING.format(call)), "ms", "under 1")
            for batch in 4, 40:
                scratch = figure(SETUP + SCRATCH.format(call, batch))
                yield row(f"{name}, scratch memory at batch {batch}", scratch, "× input and output", "about 1 or less")
            yield row(
                f"{name}, ten times the data", figure(SETUP + GROWTH.format(call, seconds)), "× the time", "in step"
            )


def main() -> None:
    arguments = parse(argparse.ArgumentParser(description=__doc__), seconds=0.5)
    report(list(figures(arguments.seconds, {"LAYOUTKIT_NUM_THREADS": str(arguments.threads)})), arguments.json)


if __name__ == "__main__":
    main()
