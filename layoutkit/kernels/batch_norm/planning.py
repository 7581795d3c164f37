"""Cutting a batch-norm pass into bands of channels and parts of the pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.batch_norm import kernel
from layoutkit.kernels.batch_norm.kernel import BAND_BYTES, LEDGER_ROWS, Geometry
from layoutkit.kernels.batch_norm.sweep import Strides, Sweep
from layoutkit.kernels.launch import launcher, parts_for
from layoutkit.kernels.operands import (
    ceil_div,
    channel_run,
    fills_lines,
    finished,
    is_planar,
    pixel_stride,
    settle,
    writing,
)
from layoutkit.memory import Block
from layoutkit.placement import Placement, dense
from layoutkit.plan import Plan, Request
from layoutkit.problems import DEFAULT_SLOPE, BatchNorm, BatchNormBackward, BatchNormTraining, BatchNormTrainingBackward
from layoutkit.problems.normalization import Normalization

_KERNELS: dict[type, Callable[..., None]] = {
    BatchNormBackward: kernel.backward,
    BatchNormTraining: kernel.training,
    BatchNormTrainingBackward: kernel.training_backward,
}
_CACHED_BYTES = 8 * 2**20  # a larger operand probably comes from memory
_MAX_PARTS = 64
_PART_ELEMENTS = 2**14  # of one run, at least; a smaller part would spend its time on the ledger


def plan(request: Request[Normalization]) -> Plan:
    problem, target = request.problem, request.targets[0]
    given = dict(zip(problem.input_names, request.inputs, strict=True)) | {"result": target and target.placement}
    large = {name: placement for name in ("x", "dy", "result") if (placement := given.get(name))}
    large = dict(zip(large, settle(list(large.values()), _suitable), strict=True))
    x, result = large["x"], large.get("result")
    sweep, strides = _sweep([x, large.get("dy", x), result or x])

    summaries = request.targets[1:]
    measures = any(summaries) or isinstance(problem, BatchNormTraining | BatchNormTrainingBackward)
    channels, count = problem.shape[1], problem.count
    cycles = x.size * x.dtype.itemsize * (len(large) + 2 * measures) / 24
    threads = parts_for(cycles, request.threads)
    parts = max(1, min(count * sweep.run // _PART_ELEMENTS, count // 64, _MAX_PARTS) if measures else count // 16)
    # Where all channels lie side by side, threads that shared out the bands would fetch each other's cache lines.
    by_pixels = channel_run(x) == 0 and parts >= 4 * threads
    band = _band(sweep, x, 1 if by_pixels else threads, measures)
    bands = ceil_div(channels, band)
    part = max(ceil_div(count, parts * 16) * 16, 1)
    parts = max(ceil_div(count, part), 1)

    geometry = Geometry(
        sweep,
        x=strides[0],
        dy=strides[1],
        result=strides[2],
        channels=channels,
        band=band,
        population=count,
        part=part,
        parts=parts,
        parts_per_job=1,
        bands_per_job=bands if by_pixels else 1,
        pitch=channels,
        measure=measures,
        apply=True,
        eps=problem.eps,
        slope=DEFAULT_SLOPE,
        in_order=sweep.run * x.dtype.itemsize > host.LINE_BYTES and x.size * x.dtype.itemsize > _CACHED_BYTES,
        writing=writing(request, result, aligned=result is not None and _aligned(result, sweep, strides[2])),
    )
    dtypes = [problem.dtype] * (len(request.inputs) + len(request.targets))
    launch = partial(launcher, jobs=parts if by_pixels else bands * parts, cycles=cycles, threads=request.threads)
    if isinstance(problem, BatchNorm):
        run = launch(kernel.inference(problem.activation), geometry, dtypes)
    else:
        launch = partial(launch, _KERNELS[type(problem)], dtypes=[np.float64, *dtypes])
        if not measures:
            run = partial(launch(geometry), 0)
        elif not by_pixels and (parts == 1 or bands % threads == 0 or bands >= 8 * threads):  # whole bands for each
            run = _with_ledger(geometry, launch(geometry._replace(parts_per_job=parts), jobs=bands))
        else:
            run = _with_ledger(geometry, launch(geometry._replace(apply=0)), launch(geometry._replace(measure=0)))

    vector = dense(None, (channels,), problem.dtype)
    inputs = tuple(given[name] and large.get(name, vector) for name in problem.input_names)
    results = (result, *[summary and vector for summary in summaries])
    in_place = [position for position, name in enumerate(problem.input_names) if name in large]
    name = "planar" if sweep.run == 1 < sweep.fold else "channel vectors"
    return finished(Plan(run, inputs, results, name, in_place=in_place), request)


def _suitable(operands: Sequence[Placement]) -> bool:
    if not operands[0].size or all(map(is_planar, operands)):
        return True
    runs = set(map(channel_run, operands)) - {0}
    if len(runs) > 1 or None in map(pixel_stride, operands):
        return False
    return all(run is not None and run * operands[0].dtype.itemsize <= BAND_BYTES for run in runs)


def _sweep(operands: Sequence[Placement]) -> tuple[Sweep, list[Strides]]:
    x, lanes = operands[0], host.LINE_BYTES // operands[0].dtype.itemsize
    (images, channels), pixels = x.shape[:2], prod(x.shape[2:])
    planar = all(map(is_planar, operands))
    block = max(channel_run(operand) or 0 for operand in operands)
    even_share = lanes * ceil_div(channels, lanes * ceil_div(channels * x.dtype.itemsize, BAND_BYTES))
    run = 1 if planar else block or min(channels, even_share)

    strides = []
    for operand in operands:
        batch, channel = operand.axes[:2]
        pixel = batch.stride if pixels == 1 else pixel_stride(operand) or 0
        strides.append(Strides(batch.stride, channel.stride * (1 if channel.blocks else run), pixel))
    if all(operand.image == pixels * operand.pixel for operand in strides):  # the images are as good as one
        pixels *= images

    # A folded vector covers whole runs, so a partial one must be padding that the operands own.
    whole_runs = channels % run == 0 or all(operand.has_padding for operand in operands)
    halved = 2 * run == lanes and whole_runs and all(operand.pixel == run for operand in strides)
    pixels = max(pixels, 1)
    return Sweep(pixels, run, lanes if planar else 2 if halved else 1), strides


def _aligned(result: Placement, sweep: Sweep, strides: Strides) -> bool:
    """Whether every whole vector starts on a multiple of its size. Parts start on multiples of 16 pixels."""
    images = (sweep.pixels * strides.pixel, strides.image) if sweep.fold > 1 else (strides.pixel, strides.image)
    return fills_lines(result, strides.run, *images)


def _band(sweep: Sweep, x: Placement, threads: int, measures: bool) -> int:
    """As many channels as the tables hold, and as leave each thread some, and as stay cached between two visits."""
    runs, itemsize = ceil_div(x.shape[1], sweep.run), x.dtype.itemsize
    most = BAND_BYTES // (sweep.run * itemsize)
    if measures:
        most = min(most, max(host.L2_BYTES // 8 * runs // max(x.size * itemsize, 1), 1))
    return sweep.run * ceil_div(runs, threads * ceil_div(runs, threads * most))


def _with_ledger(geometry: Geometry, *launches: Callable[..., None]) -> Callable[..., None]:
    nbytes = geometry.parts * LEDGER_ROWS * geometry.pitch * 8

    def run(*addresses: int) -> None:
        ledger = Block(nbytes)
        for launch in launches:
            launch(ledger.address, *addresses)

    return run
