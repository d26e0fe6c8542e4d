"""The files that the peers load: the float twin, and its statically quantised int8 form."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tritlab.bench.twin import Twin


class PeerFiles:
    """Makes each file once, in a folder that the caller cleans up."""

    def __init__(self, twin: Twin, calibration: np.ndarray, folder: Path) -> None:
        self._twin = twin
        self._calibration = calibration
        self._folder = folder

    def get(self, kind: str, batch: int) -> Path:
        """Return the file of a kind: "torch", or ONNX in "float32" or "int8"."""
        path = self._folder / ("twin.safetensors" if kind == "torch" else f"{kind}-{batch}.onnx")
        if path.exists():
            return path
        if kind == "torch":
            safetensors.numpy.save_file(self._twin.constants, path, {"nodes": json.dumps(self._twin.nodes)})
        elif kind == "float32":
            path.write_bytes(self._twin.to_onnx(batch).SerializeToString())
        elif batch == 1:
            self._quantize(path)
        else:
            self._rebatch(self.get("int8", 1), batch, path)
        return path

    def _quantize(self, path: Path) -> None:
        """Quantise as ONNX Runtime's guide advises for x86: QDQ, unsigned activations, signed weights by channel."""
        from onnxruntime import quantization

        samples: Iterator[dict[str, np.ndarray]] = ({"x": x[None]} for x in self._calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(samples, None)

        prepared = self._folder / "prepared.onnx"
        logging.disable(logging.WARNING)  # it logs advice to the root logger
        try:
            quantization.quant_pre_process(self.get("float32", 1), prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                path,
                Reader(),
                quant_format=quantization.QuantFormat.QDQ,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                per_channel=True,
            )
        finally:
            logging.disable(logging.NOTSET)

    @staticmethod
    def _rebatch(source: Path, batch: int, path: Path) -> None:
        import onnx

        model = onnx.load(source)
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_value = batch
        del model.graph.value_info[:]
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
