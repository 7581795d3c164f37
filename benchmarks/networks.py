"""Whole networks in float32, NumPy in and NumPy out, against PyTorch, ONNX Runtime and OpenVINO.

Each library has a process of its own, so that none changes another's thread pool. They take turns, and a turn ends
only when its threads have stopped spinning. The ratio is the faster of ONNX Runtime and OpenVINO over layoutkit.

    pip install torch onnx onnxruntime openvino && pip uninstall -y openvino-telemetry
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean
from typing import Any

import numpy as np
from graphs import IMAGE, NETWORKS
from numpy.typing import NDArray
from runtimes import RUNTIMES

TURNS = 5
TOLERANCE = 1e-4  # of the largest output

_infer: Callable[[], NDArray[Any]]  # in a worker, the network on its image


def load(runtime: str, network: str, batch: int, threads: int) -> NDArray[Any]:
    global _infer
    image = np.random.default_rng(1).standard_normal((batch, *IMAGE), np.float32)
    _infer = partial(RUNTIMES[runtime](NETWORKS[network](), batch, threads), image)
    return np.array(_infer())


def take_turn(seconds: float) -> float:
    """The fastest of at least two calls."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        _infer()
        times.append(time.perf_counter() - start)
    for _ in range(100):
        busy = time.process_time()
        time.sleep(0.01)
        if time.process_time() - busy < 0.001:
            break
    return min(times)


def compare(workers: dict[str, ProcessPoolExecutor], network: str, batch: int, threads: int, seconds: float) -> Any:
    loading = {name: worker.submit(load, name, network, batch, threads) for name, worker in workers.items()}
    answers = {name: future.result() for name, future in loading.items()}
    ours = answers["layoutkit"]
    for name, answer in answers.items():
        error = np.abs(answer - ours).max() / np.abs(answer).max()
        if not error <= TOLERANCE:
            raise SystemExit(f"{network}: {name} and layoutkit differ by {error:.1e} of the largest output")
    share = seconds / TURNS / len(workers)
    turns = [[worker.submit(take_turn, share).result() for worker in workers.values()] for _ in range(TURNS)]
    best = dict(zip(workers, np.min(turns, axis=0).tolist(), strict=True))
    ratio = min(best["onnxruntime"], best["openvino"]) / best["layoutkit"]
    return {"network": network, "batch": batch, **{f"{name} ms": 1e3 * best[name] for name in best}, "ratio": ratio}


def main() -> None:
    from reporting import parse, report  # only here, so that the peers' processes do not load Numba

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    arguments = parse(parser, seconds=6)
    workers = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in RUNTIMES}
    rows, means = [], {}
    for network in arguments.networks:
        timed = [compare(workers, network, batch, arguments.threads, arguments.seconds) for batch in arguments.batches]
        rows += timed
        means[network] = geometric_mean(row["ratio"] for row in timed)
    report(rows, arguments.json, list(RUNTIMES)[1:], means=means)


if __name__ == "__main__":
    main()
