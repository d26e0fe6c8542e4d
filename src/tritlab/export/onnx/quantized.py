"""QONNX: ONNX with operators that tell FPGA flows each tensor's bit width."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from tritlab.errors import InputError
from tritlab.export.onnx.special_values import MODERATE
from tritlab.export.onnx.translation import Translation
from tritlab.export.onnx.writer import Operand, integers
from tritlab.ir import ops
from tritlab.ir.graph import Graph, Node
from tritlab.ir.types import EXACT_INTEGERS, Levels

DOMAIN = "qonnx.custom_op.general"

_BIPOLAR = Levels(-1, 1, 2)


def data_type(levels: Levels) -> str:
    """Return the name of the narrowest QONNX type that holds the levels."""
    if levels == _BIPOLAR:
        return "BIPOLAR"
    if levels.low < 0:
        return f"INT{max(-levels.low - 1, levels.high).bit_length() + 1}"
    return "BINARY" if levels.high == 1 else f"UINT{levels.high.bit_length()}"


def _only_scales(graph: Graph, node: Node, value: int) -> bool:
    """Tell whether all that a node does with a value is to multiply or divide it by constants."""
    if not isinstance(node.op, ops.Pointwise):
        return False
    expression = node.op.as_floats
    slots = {slot for slot, source in enumerate(node.inputs) if source == value}
    constants = {slot for slot, source in enumerate(node.inputs) if graph.types[source].constant}
    constants.update(range(expression.arity, expression.arity + len(expression.literals)))
    return expression.result not in slots and all(
        name in ("multiply", "divide") and constants.intersection(operands)
        for name, *operands in expression.instructions
        if slots.intersection(operands)
    )


class Quantized(Translation):
    """Weights pass through Quant and activations through MultiThreshold, since Quant rounds a tie to even."""

    batch = 1
    keeps_signs = False
    # Hardware flows know few operators, so these two keep the graph to the plain ones.
    largest_input = MODERATE
    max_terms = math.inf

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, opset=13)
        self.shapes: list[ValueInfoProto] = []  # of the outputs that ONNX's own inference cannot work out
        self.data_types: dict[str, str] = {}
        self._readers: list[list[Node]] = [[] for _ in self.graph.nodes]
        for node in self.graph.nodes:
            for value in node.inputs:
                self._readers[value].append(node)

    def translate(self) -> None:
        super().translate()
        for tensor, kind in zip(self.tensors, self.graph.types, strict=True):
            if kind.levels and isinstance(tensor, str):
                self.data_types[tensor] = data_type(kind.levels)

    def node(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        distinct: list[Operand] = []
        for x in operands:
            # The clean-up renames a tensor only where a node first reads it.
            is_repeated = isinstance(x, str) and any(isinstance(y, str) and x == y for y in distinct)
            distinct.append(self.node("Identity", x) if is_repeated else x)
        return super().node(kind, *distinct, **attributes)

    def reshape(self, x: str, shape: Sequence[int], keeps_rows: bool = True) -> str:
        return self.node("Reshape", x, integers(*shape))

    def expand(self, x: Operand, shape: Sequence[int], like: str) -> str:
        return self.node("Expand", x, integers(*shape))

    def nearest_level(self, u: str, levels: Levels) -> str:
        halfway = levels.low + (np.arange(levels.count - 1) + 0.5) * levels.spacing
        return self._multi_threshold(u, halfway[None], levels)

    def quantized_weights(self, weights: np.ndarray, levels: Levels) -> str:
        values = weights.astype(np.float32)
        # One signed bit means ±1. FINN does not convert a file whose only quantizers are BipolarQuant.
        bits = 1.0 if levels == _BIPOLAR else float(levels.high.bit_length() + 1)
        return self._custom(
            "Quant", weights.shape, levels, values, 1.0, 0.0, bits, signed=1, narrow=1, rounding_mode="ROUND"
        )

    def threshold(self, sums: str, thresholds: np.ndarray, levels: Levels, axis: int) -> str:
        # float32 would round 2²⁴ + 1, which no sum reaches, down to one that a sum can.
        limits = np.where(thresholds > EXACT_INTEGERS, EXACT_INTEGERS + 2, thresholds)
        return self._multi_threshold(sums, limits, levels, axis)

    def wide_sums(self, kind: str, x: str, weights: Operand, levels: Levels, **attributes: Any) -> str:
        node = self.graph.nodes[self.value]
        raise InputError(
            f"cannot export {node.name} ({type(node.op).__name__}) to qonnx: its sums can pass {EXACT_INTEGERS:,}, "
            "and QONNX holds them in float32. Export to onnx or c, or give the layer fewer bits."
        )

    def sums_as_floats(self, x: str) -> str:
        return self._untyped(x, self._readers[self.value], self.value)

    def argument_as_floats(self, x: str, place: int) -> str:
        node = self.graph.nodes[self.value]
        assert isinstance(node.op, ops.Pointwise)
        if not self.sources[place].levels:
            return x
        if not node.op.as_floats.instructions:
            return self.sums_as_floats(x)
        return self._untyped(x, [node], node.inputs[place])

    def mirrored_back(self, x: str, levels: Levels) -> str:
        return self.nearest_level(x, levels)  # which changes no value, and gives the tensor its type again

    def _untyped(self, x: str, readers: list[Node], value: int) -> str:
        # QONNX takes what Clip, Pad and Concat make of an integer tensor for integers, and would round it.
        return x if all(_only_scales(self.graph, node, value) for node in readers) else self.node("Mul", x, 1.0)

    def _multi_threshold(self, x: str, thresholds: np.ndarray, levels: Levels, axis: int = 1) -> str:
        shape = self.result.shape
        if len(shape) == 1:
            x = self.reshape(x, (*shape, 1))
        sides = "HW"[max(0, 4 - len(shape)) :].rjust(len(shape) - 2, "D")
        # The qonnx that FINN pins refuses any layout but NCHW and NHWC, and a matrix needs none.
        layout = {}
        if sides:
            layout["data_layout"] = f"NC{sides}" if axis == 1 else f"N{sides}C"
        quantized = self._custom(
            "MultiThreshold",
            shape if len(shape) > 1 else (*shape, 1),
            levels,
            x,
            thresholds.astype(np.float32),
            out_dtype=data_type(levels),
            out_scale=float(levels.spacing),
            out_bias=float(levels.low),
            **layout,
        )
        return quantized if len(shape) > 1 else self.reshape(quantized, shape)

    def _custom(self, kind: str, shape: tuple[int, ...], levels: Levels, *operands: Any, **attributes: Any) -> str:
        output = self.node(kind, *operands, domain=DOMAIN, **attributes)
        self.shapes.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, shape))
        self.data_types[output] = data_type(levels)
        return output
