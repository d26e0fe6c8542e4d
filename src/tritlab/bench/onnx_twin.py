"""A float baseline as an ONNX model. An operation that ONNX lacks is written as torch's exporter writes it."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tritlab.bench.twin import Port, Twin

_OPSET = 17
_LATER = {"Mish": 18, "Gelu": 20}  # the opsets in which operators came


def to_onnx(twin: Twin, batch: int | str) -> onnx.ModelProto:
    """Return the model for one batch size, since both runtimes advise fixed shapes, or for a named one."""
    opset = max([_OPSET, *(_LATER.get(kind, 0) for kind, *_ in twin.nodes)])
    spelling = _Spelling(twin, opset)
    for kind, inputs, output, options in twin.nodes:
        spelling.write(kind, inputs, output, options)

    def described(port: Port) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(port.name, _element(port.dtype), [batch, *port.shape])

    read = {name for node in spelling.nodes for name in node.input}
    constants = [numpy_helper.from_array(array, name) for name, array in spelling.constants.items() if name in read]
    ports = [described(port) for port in twin.inputs], [described(port) for port in twin.outputs]
    graph = helper.make_graph(spelling.nodes, "twin", *ports, constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))


def _element(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class _Spelling:
    """The last node of each operation, and its result, have that operation's name."""

    def __init__(self, twin: Twin, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants, self._opset = dict(twin.constants), opset

    def write(self, kind: str, inputs: list[str], output: str, options: dict[str, Any]) -> None:
        self._spell(kind, inputs, options)
        self.nodes[-1].name = self.nodes[-1].output[0] = output

    def _add(self, kind: str, *inputs: Any, **options: Any) -> str:
        """Add a node, whose inputs are names, arrays, or lists of integers."""
        output, names = f"part{len(self.nodes)}", []
        for index, x in enumerate(inputs):
            names.append(x if isinstance(x, str) else f"{output}_{index}")
            if not isinstance(x, str):
                self.constants[names[-1]] = x if isinstance(x, np.ndarray) else np.array(x, np.int64)
        self.nodes.append(helper.make_node(kind, names, [output], output, **options))
        return output

    def _spell(self, kind: str, inputs: list[str], options: dict[str, Any]) -> None:
        add, x = self._add, inputs[0]
        if kind == "Linear" and len(options["shape"]) == 1:
            add("Gemm", *inputs, transB=1)
        elif kind == "Linear":
            self._linear(x, inputs[1], inputs[2], **options)
        elif kind == "Embedding":
            add("Gather", *inputs)
        elif kind == "Swish":
            add("Mul", x, add("Sigmoid", x))
        elif kind == "GroupNormalization":
            self._group_norm(x, self.constants[inputs[1]], self.constants[inputs[2]], **options)
        elif kind == "Resize":
            self._resize(x, **options)
        elif kind == "Rows":
            add("Expand", x, add("Concat", add("Shape", inputs[1], end=1), options["shape"], axis=0))
        elif kind == "Slice":
            add(kind, x, *([options[name]] for name in ("start", "end", "axis", "step")))
        elif kind == "ReduceMax" and self._opset < 18:
            add(kind, x, axes=[options["axis"]])
        elif kind in ("ReduceMax", "ReduceSum"):
            add(kind, x, [options["axis"]])
        elif kind == "Cast":
            add(kind, x, to=_element(options["to"]))
        else:
            add(kind, *inputs, **options)

    def _linear(self, x: str, name: str, bias: str, shape: list[int]) -> None:
        """OpenVINO can fail to compile an int8 product of more than three axes, and a reshape costs it nothing."""
        weight = self.constants[name]
        if f"{name}_columns" not in self.constants:
            self.constants[f"{name}_columns"] = np.ascontiguousarray(weight.T)
        rows = x if len(shape) == 2 else self._add("Reshape", x, [0, -1, weight.shape[1]])
        sums = self._add("Add", self._add("MatMul", rows, f"{name}_columns"), bias)
        if len(shape) > 2:
            self._add("Reshape", sums, [0, *shape])

    def _group_norm(self, x: str, gain: np.ndarray, shift: np.ndarray, num_groups: int, shape: list[int]) -> None:
        if num_groups == len(gain):
            self._add("InstanceNormalization", x, gain, shift)
            return
        ones, by_channel = np.ones(num_groups, np.float32), (-1, *[1] * (len(shape) - 1))
        groups = self._add("InstanceNormalization", self._add("Reshape", x, [0, num_groups, -1]), ones, 0 * ones)
        scaled = self._add("Mul", self._add("Reshape", groups, [0, *shape]), gain.reshape(by_channel))
        self._add("Add", scaled, shift.reshape(by_channel))

    def _resize(self, x: str, given: list[int], sides: list[int], **options: str) -> None:
        # A side is rounded down, so a ratio that is not whole must not come out too small.
        scales = [new / old * (1 + 1e-6 if new % old else 1) for old, new in zip(given, sides, strict=True)]
        self._add("Resize", x, "", np.array([1, 1, *scales], np.float32), **options)
