"""tritlab and its peers behind one interface: load a file, and get a function from NumPy batches to the outputs."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from tritlab.bench.samples import as_given
from tritlab.errors import Error
from tritlab.ir.compounds import Attention, Peak
from tritlab.ir.graph import Graph
from tritlab.runtime import graph_of, load

#: Its argument is from `twin.feed_of`. A peer's result has each output at its index.
Runner = Callable[[dict[str, np.ndarray]], Any]


class EngineError(Error):
    """An engine cannot take a network."""


def has_tokens(graph: Graph) -> bool:
    """Tell whether a program has attention, or scales that are taken at run time."""
    return any(isinstance(node.op, Peak | Attention) for node in graph.nodes)


@dataclass(frozen=True)
class Engine:
    """A library, and the kind of file that it is given."""

    name: str
    package: str  # the module that runs it
    file: str
    open: Callable[[Path, int], Runner]  # from a file and a number of threads
    also_needs: tuple[str, ...] = ()

    def suits(self, graph: Graph) -> bool:
        """Tell whether it is worth timing on a graph. ONNX Runtime advises dynamic scales for transformers and RNNs."""
        return self.file != "dynamic-int8" or has_tokens(graph)

    def missing(self) -> list[str]:
        """Return the packages that it needs and that are not installed."""
        return [package for package in (self.package, *self.also_needs) if find_spec(package) is None]

    def import_package(self) -> None:
        """Import the library, with no telemetry. Without its client for that, OpenVINO uses a silent stand-in."""
        if "onnxruntime" in (self.package, *self.also_needs):
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        if self.package == "openvino":
            sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import_module(self.package)


def tritlab_engine(backend: str | None) -> Engine:
    """Return tritlab's own engine."""
    return Engine("tritlab", "tritlab", "trit", partial(_tritlab, backend))


def _tritlab(backend: str | None, path: Path, threads: int) -> Runner:
    program = load(path)
    graph = graph_of(program)
    if len(graph.inputs) == 1:
        return lambda feed: program.run(feed["x"], threads=threads, backend=backend)
    return lambda feed: program.run(as_given(graph, list(feed.values())), threads=threads, backend=backend)


def _pytorch(path: Path, threads: int) -> Runner:
    """Eager, in inference mode and in NHWC, as PyTorch's tuning guide advises for CPUs."""
    import torch

    from tritlab.bench.torch_twin import Network

    with safetensors.safe_open(path, framework="pt") as file:
        constants = {name: _channels_last(file.get_tensor(name).clone()) for name in file.keys()}  # noqa: SIM118
        network = Network(**json.loads(file.metadata()["network"]), constants=constants)

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        with torch.inference_mode():
            return [y.numpy() for y in network({name: _channels_last(torch.from_numpy(x)) for name, x in feed.items()})]

    return run


def _channels_last(tensor: Any) -> Any:
    import torch

    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def _onnxruntime(path: Path, threads: int) -> Runner:
    """All graph optimisations, which are its default, and threads within each operator."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _openvino(path: Path, threads: int, *, precision: str | None = None) -> Runner:
    """The latency hint, which suits one synchronous request, and no copies of its input or output."""
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision:  # left to itself, it computes in 16 bits on processors that can
        settings["INFERENCE_PRECISION_HINT"] = precision
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    if len(request.model_inputs) == 1:  # which spares it a search by name
        return lambda feed: request.infer(feed["x"], share_inputs=True, share_outputs=True)
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)


PEERS = {
    "pytorch": [Engine("PyTorch float32", "torch", "torch", _pytorch)],
    "onnxruntime": [
        Engine("ONNX Runtime float32", "onnxruntime", "float32", _onnxruntime, ("onnx",)),
        Engine("ONNX Runtime int8", "onnxruntime", "int8", _onnxruntime, ("onnx",)),
        Engine("ONNX Runtime dynamic int8", "onnxruntime", "dynamic-int8", _onnxruntime, ("onnx",)),
    ],
    "openvino": [
        Engine("OpenVINO float32", "openvino", "float32", partial(_openvino, precision="f32"), ("onnx",)),
        Engine("OpenVINO int8", "openvino", "fused-int8", _openvino, ("onnx", "onnxruntime")),
    ],
}
