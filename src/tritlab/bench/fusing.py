"""An int8 model with its quantizers where OpenVINO wants them.

ONNX Runtime's quantizer puts one after every operator, which suits its own integer sigmoid and multiply. OpenVINO
applies an activation inside the layer before it, but only with no quantizer between the two or within the function.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

_LAYERS = ("Conv", "Gemm", "Add")  # the last is a product's bias, or a shortcut
_ACTIVATIONS = ("Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Mish", "Softplus", "Elu", "Selu", "Tanh")


def fuse_for_openvino(model: onnx.ModelProto) -> None:
    """Rewrite a QDQ model in place. It computes the same function, with fewer roundings."""
    graph = model.graph
    _join_swishes(graph)
    _drop_unread(graph)
    _follow_layers(graph)
    _spell_hard_sigmoids(graph)
    _drop_unread(graph)


def _makers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def _unrounded(name: str, makers: dict[str, onnx.NodeProto]) -> str:
    """Return the tensor that was quantized and dequantized to give this one, or else this one."""
    if name in makers and makers[name].op_type == "DequantizeLinear" and makers[name].input[0] in makers:
        return str(makers[makers[name].input[0]].input[0])
    return name


def _join_swishes(graph: onnx.GraphProto) -> None:
    """Make x * sigmoid(x) and x * hard_sigmoid(x) one function again."""
    makers = _makers(graph)
    for node in graph.node:
        gate = makers.get(_unrounded(node.input[1], makers)) if node.op_type == "Mul" else None
        if gate is None or gate.input[:1] != node.input[:1]:
            continue
        if gate.op_type == "Sigmoid":
            node.input[1] = gate.output[0]
        elif gate.op_type == "HardSigmoid":
            node.op_type = "HardSwish"
            del node.input[1]


def _follow_layers(graph: onnx.GraphProto) -> None:
    """Feed an activation straight from its layer, if nothing else reads that layer's result."""
    makers = _makers(graph)
    reads = Counter([*(name for node in graph.node for name in node.input), *(port.name for port in graph.output)])
    products = {tuple(node.input): node for node in graph.node if node.op_type == "Mul"}
    for node in graph.node:
        if node.op_type not in _ACTIVATIONS:
            continue
        rounded, sums = node.input[0], _unrounded(node.input[0], makers)
        swish = products.get((rounded, node.output[0]))
        readers = [node] if swish is None else [node, swish]
        if sums in makers and makers[sums].op_type in _LAYERS and reads[rounded] == len(readers):
            for reader in readers:
                reader.input[0] = sums


def _spell_hard_sigmoids(graph: onnx.GraphProto) -> None:
    """OpenVINO runs ONNX's HardSigmoid in reference code, but fuses clip(x + 3, 0, 6) / 6, the only form used here."""
    for name, value in ("zero", 0), ("three", 3), ("six", 6):
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "HardSigmoid":
            x, y = node.input[0], node.output[0]
            node.CopyFrom(helper.make_node("Div", [f"{y}_clipped", "six"], [y]))
            graph.node.insert(index, helper.make_node("Clip", [f"{y}_shifted", "zero", "six"], [f"{y}_clipped"]))
            graph.node.insert(index, helper.make_node("Add", [x, "three"], [f"{y}_shifted"]))


def _drop_unread(graph: onnx.GraphProto) -> None:
    read = {port.name for port in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[index]
        else:
            read.update(node.input)
    for index, constant in reversed(list(enumerate(graph.initializer))):
        if constant.name not in read:
            del graph.initializer[index]
