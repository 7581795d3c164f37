"""A network on each library, as a function from a NumPy array to a NumPy array. Each imports only its own library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphs import IMAGE, Node
from numpy.typing import NDArray

Network = Callable[[NDArray[Any]], NDArray[Any]]


def _evaluate(nodes: Sequence[Node], layers: Sequence[Callable[..., Any]]) -> Callable[[Any], Any]:
    """Each value is dropped after its last use, as it would be in a network written by hand."""
    last_use = {value: position for position, node in enumerate(nodes) for value in (node.x, node.residual)}
    spent = [
        [value for value, last in last_use.items() if last == position and value] for position in range(len(nodes))
    ]

    def run(image: Any) -> Any:
        values = [image]
        for node, layer, done in zip(nodes, layers, spent, strict=True):
            x = values[node.x]
            values.append(layer(x) if node.residual is None else layer(x, residual=values[node.residual]))
            for value in done:
                values[value] = None
        return values[-1]

    return run


def on_layoutkit(nodes: Sequence[Node], batch: int, threads: int) -> Network:
    import layoutkit as lk

    def layer(node: Node) -> Callable[..., Any]:
        weights = dict(zip(("w", "bias"), map(lk.constant, node.weights), strict=False))
        window = {"stride": node.stride, "padding": node.padding}
        return {
            "conv": partial(lk.conv, **weights, **window, activation="relu" if node.relu else None, layout="any"),
            "max_pool": partial(lk.max_pool, kernel=node.kernel, **window),
            "mean": partial(lk.avg_pool, kernel=node.kernel),
            "linear": partial(lk.linear, **weights),
        }[node.kind]

    lk.set_num_threads(threads)
    run = _evaluate(nodes, [layer(node) for node in nodes])
    return lambda image: run(image).numpy()


def on_pytorch(nodes: Sequence[Node], batch: int, threads: int) -> Network:
    import torch
    from torch.nn import functional

    def channels_last(array: NDArray[Any]) -> Any:
        tensor = torch.from_numpy(array)
        return tensor.contiguous(memory_format=torch.channels_last) if array.ndim == 4 else tensor

    def layer(node: Node, weights: list[Any], x: Any, residual: Any = None) -> Any:
        if node.kind == "conv":
            y = functional.conv2d(x, *weights, node.stride, node.padding)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if node.relu else y
        if node.kind == "linear":
            return functional.linear(x.flatten(1), *weights)
        pool = functional.max_pool2d if node.kind == "max_pool" else functional.avg_pool2d
        return pool(x, node.kernel, node.stride, node.padding)

    torch.set_num_threads(threads)
    run = _evaluate(nodes, [partial(layer, node, list(map(channels_last, node.weights))) for node in nodes])
    return torch.inference_mode()(lambda image: run(channels_last(image)).numpy())


def on_onnxruntime(nodes: Sequence[Node], batch: int, threads: int) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(_as_onnx(nodes, batch), options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {"v0": image})[0]


def on_openvino(nodes: Sequence[Node], batch: int, threads: int) -> Network:
    import openvino

    core = openvino.Core()
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    # Without this, two threads on the two halves of one core would count as one.
    options["ENABLE_HYPER_THREADING"] = True
    request = core.compile_model(core.read_model(_as_onnx(nodes, batch)), "CPU", options).create_infer_request()
    return lambda image: request.infer([image], share_inputs=True, share_outputs=True)[0]


def _as_onnx(nodes: Sequence[Node], batch: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    operators, constants = [], []
    for position, node in enumerate(nodes, 1):
        names = [f"w{position}_{index}" for index in range(len(node.weights))]
        constants += map(numpy_helper.from_array, node.weights, names)
        window = {"kernel_shape": [node.kernel] * 2, "strides": [node.stride] * 2, "pads": [node.padding] * 4}
        steps: list[Any] = {
            "conv": [("Conv", names, window)],
            "max_pool": [("MaxPool", [], window)],
            "mean": [("GlobalAveragePool", [], {})],
            "linear": [("Flatten", [], {}), ("Gemm", names, {"transB": 1})],
        }[node.kind]
        steps += [("Add", [f"v{node.residual}"], {})] * (node.residual is not None) + [("Relu", [], {})] * node.relu
        value = f"v{node.x}"
        for count, (operator, others, attributes) in enumerate(steps, 1):
            result = f"v{position}" if count == len(steps) else f"v{position}_{count}"
            operators.append(helper.make_node(operator, [value, *others], [result], **attributes))
            value = result
    image = helper.make_tensor_value_info("v0", TensorProto.FLOAT, (batch, *IMAGE))
    answer = helper.make_tensor_value_info(value, TensorProto.FLOAT, None)
    graph = helper.make_graph(operators, "network", [image], [answer], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


RUNTIMES = {"layoutkit": on_layoutkit, "torch": on_pytorch, "onnxruntime": on_onnxruntime, "openvino": on_openvino}
