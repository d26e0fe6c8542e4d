"""Single layers of many kinds and shapes: the kernel that each gets, and its speed beside ONNX Runtime's int8.

    python benchmarks/by_kernel.py

Both sides are timed by their own step profile, so that neither pays for converting its input and output.
"""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from tritlab.bench.files import PeerFiles
from tritlab.bench.samples import sample_input
from tritlab.bench.timing import TURN, by_step, time_calls
from tritlab.ir import ops
from tritlab.ir.builder import Builder, apply
from tritlab.ir.graph import Graph
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.runtime import Program

TERNARY, BINARY, BYTE = Levels(-1, 1), Levels(-1, 1, 2), Levels(0, 255)
ROUNDS = 5


def layer(
    channels: int,
    side: int,
    outputs: int,
    size: int = 3,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    weights: Levels = TERNARY,
    inputs: Levels | None = TERNARY,
) -> Graph:
    """Return one convolution with "same" padding, or with a side of 0 one dense layer, from floats to floats."""
    shape = (outputs, channels // groups, size, size) if side else (outputs, channels)
    codes = weights.low + weights.spacing * np.random.default_rng(0).integers(weights.count, size=shape)
    common = {"weights": Weights.pack(codes, weights)}
    if inputs:
        common |= {"thresholds": np.tile(np.int32([-1, 1]), (outputs, 1)), "levels": TERNARY}
    window = Window((size, size), (stride, stride), (dilation, dilation), (size // 2 * dilation,) * 4)
    op = ops.Conv(window=window, groups=groups, **common) if side else ops.Dense(**common)
    builder = Builder()
    x = builder.input((channels, side, side) if side else (channels,))
    return builder.graph(apply(op, apply(ops.Quantize(1.0, inputs), x) if inputs else x).to("float32"))


LAYERS = {
    "3×3, 256 to 256, 16×16": layer(256, 16, 256),
    "the same, binary": layer(256, 16, 256, weights=BINARY, inputs=BINARY),
    "the same, 4-bit inputs": layer(256, 16, 256, inputs=Levels(0, 15)),
    "the same, 8-bit inputs": layer(256, 16, 256, inputs=BYTE),
    "the same, 4-bit weights on 8-bit inputs": layer(256, 16, 256, weights=Levels(-7, 7), inputs=BYTE),
    "the same, float inputs": layer(256, 16, 256, inputs=None),
    "3×3, 75 to 100, 13×13": layer(75, 13, 100),
    "3×3, 16 to 16, 28×28": layer(16, 28, 16),
    "3×3 stride 2, 128 to 256, 28×28": layer(128, 28, 256, stride=2),
    "3×3 dilation 2, 128 to 128, 28×28": layer(128, 28, 128, dilation=2),
    "1×1, 512 to 128, 28×28": layer(512, 28, 128, 1),
    "1×1, 24 to 144, 56×56": layer(24, 56, 144, 1),
    "7×7 stride 2, 3 to 64, 224×224, 8-bit inputs": layer(3, 224, 64, 7, stride=2, inputs=BYTE),
    "3×3 in 4 groups, 256 to 256, 14×14": layer(256, 14, 256, groups=4),
    "3×3 in 32 groups, 256 to 256, 28×28": layer(256, 28, 256, groups=32),
    "3×3 depthwise, 192, 28×28": layer(192, 28, 192, groups=192),
    "5×5 depthwise, stride 2, 240, 28×28": layer(240, 28, 240, 5, stride=2, groups=240),
    "7×7 depthwise, 192, 28×28, 8-bit inputs": layer(192, 28, 192, 7, groups=192, inputs=BYTE),
    "dense, 4096 to 4096": layer(4096, 0, 4096),
    "dense, 784 to 2048, 8-bit inputs": layer(784, 0, 2048, inputs=BYTE),
}


def peer_seconds(model: Path, x: np.ndarray, folder: str) -> float:
    """Return the median time of the one int8 product, from ONNX Runtime's own profile."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    session = onnxruntime.InferenceSession(model, options)
    time_calls(lambda: session.run(None, {"x": x}), TURN)
    events = json.loads(Path(session.end_profiling()).read_text())
    return statistics.median(e["dur"] for e in events if e["args"].get("op_name") in ("QLinearConv", "QGemm")) / 1e6


def main() -> None:
    print("| layer | kernel | GMAC/s | against int8 |\n|---|---|--:|--:|")
    for name, graph in LAYERS.items():
        program = Program(graph)
        x = sample_input(program, 1)
        ours, theirs = [], []
        with tempfile.TemporaryDirectory() as folder:
            model = PeerFiles(graph, Path(folder)).get("int8", 1)
            for _ in range(ROUNDS):
                step = next(step for step in by_step(program) if step.macs)
                ours.append(step.seconds)
                theirs.append(peer_seconds(model, x, folder))
        ratio = statistics.median(peer / own for peer, own in zip(theirs, ours, strict=True))
        print(
            f"| {name} | `{step.kernel}` | {step.macs / statistics.median(ours) / 1e9:.0f} | {ratio:.1f}× |", flush=True
        )


if __name__ == "__main__":
    main()
