"""A translated graph as an ONNX file."""

import json
import warnings
from importlib.metadata import version

import onnx
from onnx import helper

from tritlab import disk, outputs
from tritlab.errors import InputError
from tritlab.export.onnx.hls4ml import CHANNELS_LAST, Hls4ml
from tritlab.export.onnx.quantized import DOMAIN, Quantized
from tritlab.export.onnx.standard import Standard, weight_bits
from tritlab.export.onnx.translation import Translation
from tritlab.ir.graph import Graph
from tritlab.ir.ops import Constant, Weighted
from tritlab.outputs import kinds

_FORMAT_VERSION = 1  # of the metadata
_PRODUCER = "tritlab"
_MAX_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the nodes


def write(graph: Graph, path: disk.StrPath, to: str, int2: bool, activations: str) -> None:
    """Write a graph as "onnx" or "qonnx"."""
    _check_size(graph, to, int2)
    outputs.check([], (path, kinds.ONNX))
    if to == "onnx":
        model = standard_model(graph, int2)
    elif activations == "quant":
        model = fixed_point_model(graph)
    else:
        model = quantized_model(graph)
    disk.write_atomic(path, model.SerializeToString())
    if layers := graph.float_layers():
        warnings.warn(
            f"floats are summed in {', '.join(layers)}, and ONNX leaves a sum's order open. The outputs can differ "
            "from the program's in the last bits, and by more where that flips a later quantized value.",
            stacklevel=4,
        )


def standard_model(graph: Graph, int2: bool = False) -> onnx.ModelProto:
    return _model(Standard(graph, int2), ir_version=13 if int2 else 8)


def quantized_model(graph: Graph) -> onnx.ModelProto:
    translation = Quantized(graph)
    model = _model(translation, ir_version=8)
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    model.graph.value_info.extend(translation.shapes)
    model.graph.value_info.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in translation.constants
    )
    for tensor, data_type in translation.data_types.items():
        annotation = model.graph.quantization_annotation.add(tensor_name=tensor)
        annotation.quant_parameter_tensor_names.add(key="finn_datatype", value=data_type)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def fixed_point_model(graph: Graph) -> onnx.ModelProto:
    translation = Hls4ml(graph)
    model = _model(translation, ir_version=8, is_exact=False)
    model.opset_import.extend([helper.make_opsetid(DOMAIN, 1), helper.make_opsetid(CHANNELS_LAST, translation.opset)])
    model.graph.value_info.extend(translation.value_info())
    return model


def _model(translation: Translation | Hls4ml, ir_version: int, is_exact: bool = True) -> onnx.ModelProto:
    graph = translation.graph
    translation.translate()
    model = helper.make_model(
        helper.make_graph(translation.nodes, _PRODUCER, translation.inputs, translation.outputs, translation.constants),
        opset_imports=[helper.make_opsetid("", translation.opset)],
        ir_version=ir_version,
        producer_name=_PRODUCER,
        producer_version=version("tritlab"),
    )
    how = graph.preprocessing
    facts = {
        "tritlab_format": _FORMAT_VERSION,
        "exact": is_exact and not (graph.float_layers() or graph.inexact),
        "classes": graph.classes,
        "preprocessing": how and how.as_record(),
        "tokenizer": json.loads(how.tokenizer_json()) if how and how.tokenizer else None,
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items() if value is not None})
    return model


def _check_size(graph: Graph, to: str, int2: bool) -> None:
    total = 0
    for node in graph.nodes:
        if isinstance(node.op, Weighted):
            weights = node.op.weights
            bits = weight_bits(weights.levels, int2) if to == "onnx" and weights.levels else 32
            total += weights.size * bits // 8
        elif isinstance(node.op, Constant):
            total += node.op.array.size * 4
        if total > _MAX_BYTES:
            raise InputError(
                f"cannot export {node.name} ({type(node.op).__name__}) to {to}: with it the weights take "
                f"{total:,} bytes there, and an ONNX file holds 2 GiB. Export to c, or to onnx with int2."
            )
