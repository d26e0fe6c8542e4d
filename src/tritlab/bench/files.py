"""The files that the peers load: the float baseline, and its int8 forms."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tritlab.bench.engines import EngineError, has_tokens
from tritlab.bench.samples import sample_arrays
from tritlab.bench.twin import feed_of, twin_of
from tritlab.ir.graph import Graph

_CALIBRATION_INPUTS = 4


@contextmanager
def _quantizing() -> Iterator[None]:
    logging.disable(logging.WARNING)  # ONNX Runtime logs advice to the root logger
    try:
        yield
    except (AssertionError, ValueError) as error:  # as when a formula gives NaN with the random weights
        raise EngineError(f"ONNX Runtime cannot quantize this network: {error}") from error
    finally:
        logging.disable(logging.NOTSET)


class PeerFiles:
    """Makes each file once, in a folder that the caller cleans up."""

    def __init__(self, graph: Graph, folder: Path) -> None:
        self._twin = twin_of(graph.at())
        self._calibration = sample_arrays(graph, _CALIBRATION_INPUTS)
        self._folder, self._has_tokens = folder, has_tokens(graph)

    def get(self, kind: str, batch: int) -> Path:
        """Return the file of a kind: "torch", or ONNX in "float32", "int8", "dynamic-int8" or "fused-int8"."""
        path = self._folder / ("twin.safetensors" if kind == "torch" else f"{kind}-{batch}.onnx")
        if path.exists():
            return path
        if kind == "torch":
            network = {"nodes": self._twin.nodes, "outputs": [port.name for port in self._twin.outputs]}
            safetensors.numpy.save_file(self._twin.constants, path, {"network": json.dumps(network)})
        elif kind == "float32":
            self._write_floats(batch, path)
        elif kind == "dynamic-int8":
            self._write_dynamic(batch, path)
        else:
            self._write_int8(batch, path, fused=kind == "fused-int8")  # which is OpenVINO's
        return path

    def _write_floats(self, batch: int | str, path: Path) -> None:
        from tritlab.bench.onnx_twin import to_onnx

        path.write_bytes(to_onnx(self._twin, batch).SerializeToString())

    def _write_dynamic(self, batch: int, path: Path) -> None:
        from onnxruntime import quantization

        with _quantizing():
            quantization.quantize_dynamic(self.get("float32", batch), path, op_types_to_quantize=["MatMul", "Gather"])

    @np.errstate(invalid="ignore")  # it works out a scale for a mask's infinities too, and then does not use it
    def _quantized(self, only_products: bool) -> Path:
        """Quantize as ONNX Runtime's guide advises for x86: QDQ, unsigned activations, signed weights by channel.

        One model serves every batch size, so the preparation must know none that it could fold into a constant.
        """
        from onnxruntime import quantization

        stages = "floats", "prepared", "products" if only_products else "quantized"
        floats, prepared, path = (self._folder / f"{stage}.onnx" for stage in stages)
        if path.exists():
            return path
        samples = (feed_of([x[None] for x in row]) for row in zip(*self._calibration, strict=True))

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(samples, None)

        self._write_floats("batch", floats)
        with _quantizing():
            quantization.quant_pre_process(floats, prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                path,
                Reader(),
                quant_format=quantization.QuantFormat.QDQ,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                per_channel=True,
                op_types_to_quantize=["MatMul", "Gemm", "Conv", "Gather"] if only_products else None,
                nodes_to_exclude=sorted(self._twin.in_float),
            )
        return path

    def _write_int8(self, batch: int, path: Path, *, fused: bool) -> None:
        import onnx

        from tritlab.bench.fusing import fuse_for_openvino

        # NNCF leaves a transformer's shortcuts and norms in float, and OpenVINO is half as fast again for it.
        model = onnx.load(self._quantized(only_products=fused and self._has_tokens))
        if fused:
            fuse_for_openvino(model)
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_value = batch
        del model.graph.value_info[:]
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
