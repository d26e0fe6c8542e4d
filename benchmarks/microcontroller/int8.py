"""The same network on the plain loops of int8.h, with the same outputs and the same call."""

import itertools
import shutil
from pathlib import Path

import numpy as np

from tritlab.export.c import text
from tritlab.export.c.table import tabulate
from tritlab.ir import ops
from tritlab.ir.graph import Graph
from tritlab.plan.schedule import schedule
from tritlab.plan.steps import LayerStep, Map, PointwiseStep, PoolStep, Step
from tritlab.plan.target import MICROCONTROLLER

_HEADER = """#include <stdint.h>
#define MODEL_INPUT_SIZE {inputs}
#define MODEL_OUTPUT_SIZE {outputs}
typedef struct {{ int8_t maps[2][{largest}]; }} model_memory;
int model_run(const uint8_t *input, float *output, model_memory *memory);
"""


class UnsupportedError(Exception):
    """The network is not one stack of layers and pools on ternary activations."""


def write(graph: Graph, folder: Path) -> None:
    """Write model.c and model.h for uint8 inputs."""
    first, *middle, tail = schedule(graph, MICROCONTROLLER)
    table = tabulate(first.body) if isinstance(first.body, PointwiseStep) else None
    if table is None or not middle or not isinstance(middle[-1].body, LayerStep):
        raise UnsupportedError("it must quantise its input, and end in scaled scores")
    # tritlab's bytes count from the lowest level, and these are the values themselves.
    tables = np.broadcast_to(table.tables.astype(int) + table.result.levels.low, (table.channels, 256))
    arrays = [text.array("tables", tables.astype(np.uint8))]
    bodies = [f"look_up((map){{{table.channels}, 1, {table.pixels}}}, x, tables, y);"]
    for before, step in itertools.pairwise([first, *middle, tail]):
        if [buffer for buffer in step.body.reads() if buffer.constant is None] != before.body.writes():
            raise UnsupportedError(f"it branches at {step.name}")
    bodies += [_step(step, f"step{index}", arrays) for index, step in enumerate(middle)]
    calls = []
    for index, body in enumerate(bodies):
        arrays.append(f"__attribute__((noinline)) static void run{index}(const void *x, void *y) {{ {body} }}")
        source = f"memory->maps[{1 - index % 2}]" if index else "input"
        calls.append(f"run{index}({source}, {'output' if index == len(middle) else f'memory->maps[{index % 2}]'});")
    calls += _scaled(graph, middle[-1].body, arrays)

    folder.mkdir()
    shutil.copy(Path(__file__).with_suffix(".h"), folder)
    largest = max(step.body.writes()[0].size for step in (first, *middle))
    header = _HEADER.format(inputs=table.source.size, outputs=middle[-1].body.result.size, largest=largest)
    (folder / "model.h").write_text(header)
    lines = ['#include "int8.h"', '#include "model.h"', *arrays]
    lines += ["int model_run(const uint8_t *input, float *output, model_memory *memory) {", *calls, "return 0; }\n"]
    (folder / "model.c").write_text("\n".join(lines))


def _scaled(graph: Graph, layer: LayerStep, arrays: list[str]) -> list[str]:
    """Return the loops of the arithmetic after the last layer, which work in place on its sums."""
    last, size, loops = [node.op for node in graph.nodes].index(layer.op), layer.result.size, []
    names = {last: "output[c]"}
    for value, node in list(enumerate(graph.nodes))[last + 1 :]:
        if isinstance(node.op, ops.Constant) and node.op.array.size == size == layer.output.channels:
            arrays.append(text.array(f"constant{value}", node.op.array))
            names[value] = f"constant{value}[c]"
        elif isinstance(node.op, ops.Reshape) and size == layer.output.channels:
            names[value] = names[node.inputs[0]]
        elif isinstance(node.op, ops.Pointwise) and size == layer.output.channels and names.keys() >= {*node.inputs}:
            operands = [names[source] for source in node.inputs]
            formula = node.op.expression.interpret(operands, lambda number: text.number(float(number)), _arithmetic)
            loops.append(f"for (int c = 0; c < {size}; c++) output[c] = {formula};")
            names = {key: name for key, name in names.items() if name != "output[c]"} | {value: "output[c]"}
        else:
            raise UnsupportedError(f"it must end in scaled scores, and not in {node.name}")
    return loops


def _arithmetic(primitive: str, *operands: str) -> str:
    signs = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
    if primitive not in signs:
        raise UnsupportedError(f"it ends in {primitive}")
    return f"({operands[0]} {signs[primitive]} {operands[1]})"


def _map(tensor: Map) -> str:
    return f"(map){{{tensor.channels}, {tensor.height}, {tensor.width}}}"


def _shapes(name: str, body: LayerStep | PoolStep) -> str:
    window = body.window.window
    if window.dilation != (1, 1) or body.source.size != body.input.size or not body.input.levels.spacing:
        raise UnsupportedError(f"{name} is dilated, reads floats, or reads several maps")
    numbers = ", ".join(map(str, (*window.size, *window.stride, *window.padding[:2])))
    return f"{_map(body.input)}, {_map(body.output)}, (window){{{numbers}}}"


def _step(step: Step, name: str, arrays: list[str]) -> str:
    def define(part: str, values: np.ndarray | None) -> str:
        if values is None:
            return "NULL"
        arrays.append(text.array(f"{name}_{part}", values))
        return f"(const void *){name}_{part}"

    match step.body:
        case PoolStep() as pool if not any(pool.window.window.padding):
            flip = pool.flip if pool.flip is not None and pool.flip.any() else None
            return f"pool({_shapes(step.name, pool)}, x, {define('flip', flip)}, y);"
        case LayerStep(groups=1, op=op) as layer if not op.levels or op.levels.count <= 3:
            shapes = _shapes(step.name, layer)
            weights = op.weights.unpack().reshape(layer.output.channels, layer.input.channels, -1).transpose(0, 2, 1)
            thresholds = op.thresholds
            if thresholds is not None:
                thresholds = np.pad(thresholds, [(0, 0), (0, 2 - thresholds.shape[1])], constant_values=2**30)
            kind = "unsigned" if layer.input.levels.high > 127 else "signed"
            levels = f"{op.levels.low}, {op.levels.spacing}" if op.levels else "0, 0"
            constants = f"{define('weights', weights.astype(np.uint8))}, {define('thresholds', thresholds)}"
            return f"convolve_{kind}({shapes}, x, {constants}, {levels}, y);"
    raise UnsupportedError(f"the plain loops have nothing for {step.name}")
