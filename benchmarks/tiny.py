"""Calls on a (1, 16, 4, 4) tensor, where overhead is all there is, against PyTorch in eager mode.

Each side gets its own kind of tensor, and allocates its result. The ratio is PyTorch's time over layoutkit's.
"""

import argparse

import numpy as np
import torch
from pairs import race_pairs
from reporting import parse
from torch.nn import functional

import layoutkit as lk


def main() -> None:
    arguments = parse(argparse.ArgumentParser(description=__doc__), seconds=0.5)
    torch.set_num_threads(arguments.threads)
    shapes = (1, 16, 4, 4), (1, 16, 4, 4), (16, 16, 3, 3), (16,), (16,), (16,), (16,)
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.5, 1.5, shape).astype("float32") for shape in shapes]
    x, y, w, *statistics = *map(lk.tensor, arrays[:2]), *map(lk.constant, arrays[2:])
    tx, ty, tw, *torch_statistics = map(torch.from_numpy, arrays)
    pairs = {
        "reorder": (lambda: lk.reorder(x, "nhwc"), lambda: tx.contiguous(memory_format=torch.channels_last)),
        "sum": (lambda: lk.sum([x, y]), lambda: torch.add(tx, ty)),
        "lrn": (lambda: lk.lrn(x, 5), lambda: functional.local_response_norm(tx, 5)),
        "conv": (lambda: lk.conv(x, w, padding=1), lambda: functional.conv2d(tx, tw, padding=1)),
        "max_pool": (lambda: lk.max_pool(x, 2), lambda: functional.max_pool2d(tx, 2)),
        "batch_norm": (lambda: lk.batch_norm(x, *statistics), lambda: functional.batch_norm(tx, *torch_statistics)),
    }
    race_pairs(pairs, "torch", arguments.seconds, arguments.json)


if __name__ == "__main__":
    main()
