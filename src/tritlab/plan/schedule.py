"""A graph as steps in order: which operations fuse, which are only views, and where a layout has to change."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritlab import mapping
from tritlab.ir import compounds, ops
from tritlab.ir.expression import IDENTITY, Expression
from tritlab.ir.graph import Graph, Node
from tritlab.ir.types import Levels, TensorType
from tritlab.ir.window import Window
from tritlab.plan import bodies, memory
from tritlab.plan.caching import with_cache
from tritlab.plan.fusion import Fusion, scratch_bytes
from tritlab.plan.layouts import wanted_orders
from tritlab.plan.output_stage import pools_of_sums, valleys, with_sums_pooled
from tritlab.plan.shortcuts import with_shortcuts_as_sums
from tritlab.plan.steps import NO_PORT, SUMS, Buffer, LayerStep, Map, Offset, Plan, PointwiseStep, Step, Type
from tritlab.plan.target import HOST, Target
from tritlab.plan.views import Order, View, channels_last, row_major

_POINTWISE_COST = 0.07  # nanoseconds for an addition, a load or a store


def host_plan(graph: Graph, context: int = 0) -> Plan:
    """Return a graph's steps for the host, with their buffers placed. With a `context`, they are a decoder's."""
    steps, page_bytes = schedule(graph, HOST), 0
    if context:
        steps, page_bytes = with_cache(steps, context)
    output_bytes = sum(graph.types[y.value].size * np.dtype(y.dtype).itemsize for y in graph.outputs)
    _share_packings(steps)
    arena_bytes = Offset(memory.place(steps, HOST).size)
    shortest, longest = graph.lengths or (0, 0)
    return Plan(steps, arena_bytes, Offset(int(output_bytes)), shortest, longest, page_bytes=page_bytes)


def _share_packings(steps: list[Step]) -> None:
    """Let a product use the packed weights of an earlier one, as each step of a recurrent layer can."""
    first: dict[Any, int] = {}
    for index, body in enumerate(step.body for step in steps):
        if isinstance(body, LayerStep) and isinstance(body.op, ops.Dense) and body.thresholds is None:
            x = body.input
            key = body.op.weights, x.levels.as_levels(), x.channels, x.height, x.width, body.window.window, body.maps
            body.mapped = mapping.is_mapped(body.weights)
            body.repeats = index - first.setdefault(key, index)


def schedule(graph: Graph, target: Target) -> list[Step]:
    """Return the steps from the caller's inputs to the caller's outputs. The arena's buffers have no offsets yet."""
    graph = compounds.expanded(graph, [compounds.Magnitude])
    graph = with_sums_pooled(graph) if target.for_speed else with_shortcuts_as_sums(graph)
    return _Scheduler(graph, target).steps()


@dataclass
class _Draft:
    """A step, an expression that is still growing, or a layer with such an epilogue."""

    name: str
    step: Step | None
    fusion: Fusion | None = None


class _Scheduler:
    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self._target = graph, target
        self._wanted = wanted_orders(graph)
        self._pools = pools_of_sums(graph) if target.for_speed else {}
        self._valleys = valleys(graph) if target.for_speed else {}
        # A value that a layer's own step computes shares that layer's view.
        taken = {pool.value for pool in self._pools.values()}
        taken.update(value for valley in self._valleys.values() for value in valley.path[1:])
        self._drafts: list[_Draft] = []
        self._writers: dict[Buffer, int] = {}  # the last draft that writes each buffer
        # A reshape that would have to move elements keeps its source's view, until a reader needs them moved.
        self._views: dict[int, View] = {}
        self._peaks: dict[int, View] = {}  # of the values whose tokens have been quantized
        self._name = ""
        for value, node in enumerate(graph.nodes):
            self._name = node.name
            if value in taken:
                self._views[value] = next(self._views[x] for x in node.inputs if not graph.types[x].constant)
            elif not isinstance(node.op, ops.Input | ops.Constant):  # these wait for their first reader
                self._views[value] = ops.handler(_RULES, node.op, "the planner")(self, value, node, node.op)
        self._name = "output"
        results = [self._view(output.value) for output in graph.outputs]
        for port, (output, view) in enumerate(zip(graph.outputs, results, strict=True), start=len(graph.inputs)):
            self._deliver(view, Buffer.of(graph.types[output.value], port), results)

    def steps(self) -> list[Step]:
        read, steps = self._read_buffers(), []
        for draft in self._drafts:
            step = draft.step
            body = draft.fusion.step(read.__contains__, self._target) if draft.fusion else None
            if body and step is None:
                step = _with_expression(Step(body, body.size), body)
            elif body and step and isinstance(step.body, LayerStep) and body.writes() != [step.body.result]:
                step.body.epilogue = body
                _with_expression(step, body)
            assert step is not None
            step.name = draft.name
            steps.append(step)
        return steps

    def _read_buffers(self) -> set[Buffer]:
        by_steps = (buffer for draft in self._drafts if draft.step for buffer in draft.step.body.reads())
        return {*by_steps, *(buffer for draft in self._drafts if draft.fusion for buffer in draft.fusion.reads())}

    def _emit(self, step: Step, fusion: Fusion | None = None) -> None:
        self._writers |= dict.fromkeys(step.body.writes(), len(self._drafts))
        self._drafts.append(_Draft(self._name, step, fusion))

    def _new(self, value: int, order: Order) -> View:
        tensor = self._graph.types[value]
        return View.dense(Buffer.of(tensor), tensor.shape, order)

    def _unmoved(self, value: int) -> View:
        """Return a value's elements in row-major order, perhaps in another shape."""
        if value not in self._views:
            tensor = self._graph.types[value]
            given = View.dense(
                Buffer.of(tensor, self._graph.inputs.index(value)), tensor.shape, row_major(len(tensor.shape))
            )
            self._views[value] = self._new(value, self._wanted.get(value, given.order))
            self._start_fusion("input", IDENTITY, [given], self._views[value])
        return self._views[value]

    def _view(self, value: int) -> View:
        source, shape = self._unmoved(value), self._graph.types[value].shape
        if source.shape != shape:
            for order in self._wanted.get(value), row_major(len(shape)):
                result = self._new(value, order or row_major(len(shape)))
                if as_source := result.reshaped(source.shape):
                    self._emit(bodies.copy(source, as_source))
                    self._views[value] = result
                    break
        return self._views[value]

    def _dense(self, value: int, order: Order) -> View:
        """Return a value that fills a buffer in this order, which takes a copy unless it already does."""
        source = self._view(value)
        if not source.is_dense(order):
            self._views[value] = self._new(value, order)
            self._emit(bodies.copy(source, self._views[value]))
        return self._views[value]

    def _in_tokens(self, value: int) -> tuple[View, Order]:
        """Return a value that fills a buffer with its last axis the fastest, and that order."""
        source = self._view(value)
        last = len(source.shape) - 1
        order = (*(axis for axis in source.order if axis != last), last)
        return self._dense(value, order), order

    def _in_runs(self, value: int, width: int) -> View:
        """Return a value or a constant whose last axis is a run of `width` floats. Its other axes may lie anyhow."""
        tensor = self._graph.types[value]
        order, shape = row_major(len(tensor.shape)), (*tensor.shape[:-1], width)
        source = self._constant(value, order, as_floats=True) if tensor.constant else self._view(value)
        if source.buffer.constant is not None:
            source.buffer.constant = np.pad(source.buffer.constant, (0, self._target.slack // 4))
        if source.shape == shape and (source.strides[-1] == 1 or width == 1):
            return source
        result = View.dense(Buffer.of(TensorType(shape)), shape, order)
        self._emit(bodies.copy(source.broadcast(shape), result))
        return result

    def _constant(self, value: int, order: Order, as_floats: bool) -> View:
        op, tensor = self._graph.nodes[value].op, self._graph.types[value]
        assert isinstance(op, ops.Constant)
        array = np.ascontiguousarray(op.array.transpose(order), np.float32 if as_floats else None).ravel()
        buffer = Buffer(size=array.size) if as_floats else Buffer.of(TensorType(op.array.shape, tensor.element))
        buffer.constant = array
        whole = View.dense(buffer, op.array.shape, order)
        start = sum(first * stride for first, stride in zip(op.starts or (), whole.strides, strict=False))
        return View(buffer, tensor.shape, whole.strides, start)

    def _start_fusion(self, name: str, expression: Expression, operands: list[View], result: View) -> None:
        fusion = Fusion(result.buffer.size)
        fusion.add(expression, operands, result.order, result.buffer)
        self._writers[result.buffer] = len(self._drafts)
        self._drafts.append(_Draft(name, None, fusion))

    def expression(self, value: int, node: Node, expression: Expression) -> View:
        shape = self._graph.types[value].shape
        views = {x: self._view(x) for x in node.inputs if not self._graph.types[x].constant}

        def operands(order: Order) -> list[View]:
            return [(views.get(x) or self._constant(x, order, as_floats=True)).broadcast(shape) for x in node.inputs]

        latest = max(views.values(), key=lambda view: self._writers[view.buffer])
        place = self._writers[latest.buffer]
        writer = self._drafts[place].step
        if not self._target.for_speed and writer and isinstance(writer.body, LayerStep) and latest.shape == shape:
            place = len(self._drafts) - 1  # so that the chains of two layers meet in one step
        fusion = self._drafts[place].fusion
        is_open = self._target.for_speed or place == len(self._drafts) - 1
        if fusion and is_open and fusion.size == self._graph.types[value].size:
            sources = operands(latest.order)
            if fusion.can_take(expression, sources, latest.order):
                result = self._new(value, latest.order)
                fusion.add(expression, sources, latest.order, result.buffer)
                self._writers[result.buffer] = place
                return result
        # Runs in memory are read far faster than strides, so the order follows a source that has some.
        runs = next((view.order for view in views.values() if view.shape == shape and _has_runs(view)), None)
        result = self._new(value, runs or self._wanted.get(value, row_major(len(shape))))
        self._start_fusion(node.name, expression, operands(result.order), result)
        return result

    def pointwise(self, value: int, node: Node, op: ops.Pointwise) -> View:
        return self.expression(value, node, op.as_floats)

    def quantize(self, value: int, node: Node, op: ops.Quantize) -> View:
        # The rounding itself is how a step stores quantized values.
        return self.expression(value, node, Expression.trace(lambda x: x / op.scale, 1))

    def _layer(self, value: int, op: ops.Layer, x: View, y: View, source: Map, result: Map, window: Window) -> View:
        step, pool = bodies.layer(op, x.buffer, y.buffer, source, result, window), self._pools.get(value)
        assert isinstance(step.body, LayerStep)
        if valley := self._valleys.get(value):
            y = self._new(valley.path[-1], y.order)
            step.body.result, result.levels = y.buffer, y.buffer.levels
            step.body.thresholds, step.body.falls = valley.rises, valley.falls
        elif pool is not None:
            sums, y = y, self._new(pool.value, y.order)
            step.body.pool = bodies.pool_body(pool.op, sums, y)
        fusion = Fusion(y.buffer.size) if self._target.for_speed and y.buffer.type == Type.FLOAT32 else None
        if fusion:
            fusion.add(IDENTITY, [View(Buffer(port=SUMS, size=y.buffer.size), y.shape, y.strides)], y.order, y.buffer)
        self._emit(step, fusion)
        self._writers[y.buffer] = len(self._drafts) - 1
        return y

    def convolution(self, value: int, node: Node, op: ops.Conv) -> View:
        order = channels_last(len(self._graph.types[value].shape))
        x, y = self._dense(node.inputs[0], order), self._new(value, order)
        return self._layer(value, op, x, y, bodies.map_of(x), bodies.map_of(y), op.window)

    def product(self, value: int, node: Node, op: ops.Dense) -> View:
        (outputs, inputs), shape = op.weights.shape, self._graph.types[node.inputs[0]].shape
        x = self._unmoved(node.inputs[0])
        is_map = len(x.shape) in (3, 4) and x.is_dense(channels_last(len(x.shape)))
        if is_map and x.buffer.levels.spacing and shape == (x.shape[0], inputs):
            # A flattened map is read as a window of its whole size. On floats, that would change the order of the sums.
            y, source = self._new(value, row_major(2)), bodies.map_of(x)
            window = Window((source.height, source.width))
            return self._layer(value, op, x, y, source, Map(outputs, 1, 1, y.buffer.levels), window)
        x, order = self._in_tokens(node.inputs[0])
        y = self._new(value, order)
        rows = y.buffer.size // outputs
        maps = Map(inputs, 1, rows, x.buffer.levels), Map(outputs, 1, rows, y.buffer.levels)
        return self._layer(value, op, x, y, *maps, Window((1, 1)))

    def pooling(self, value: int, node: Node, op: Any) -> View:
        order = channels_last(len(self._graph.types[value].shape))
        x, y = self._dense(node.inputs[0], order), self._new(value, order)
        if isinstance(op, ops.MaxPool):
            self._emit(bodies.pool(op, x, y, self._target))
        else:
            self._emit(bodies.average(op, x, y))
        return y

    def reduction(self, value: int, node: Node, op: ops.Reduce) -> View:
        order = self._view(node.inputs[0]).order
        x, y = self._dense(node.inputs[0], order), self._new(value, order)
        self._emit(bodies.reduction(op, x, y))
        return y

    def embedding(self, value: int, node: Node, op: Any) -> View:
        order = self._view(node.inputs[0]).order
        x, y = self._dense(node.inputs[0], order), self._new(value, (*order, len(order)))
        self._emit(bodies.embedding(op, x, y) if isinstance(op, ops.Embedding) else bodies.table(op, x, y))
        return y

    def by_token(self, value: int, node: Node, op: Any) -> View:
        x, order = self._in_tokens(node.inputs[0])
        y = self._new(value, order)
        self._emit(bodies.standardize(op, x, y) if isinstance(op, compounds.Standardize) else bodies.table(op, x, y))
        return y

    def _quantized_tokens(self, source: int, levels: Levels) -> View:
        """Return the quantized values. The same step finds the peaks."""
        x, order = self._in_tokens(source)
        tensor = self._graph.types[source]
        by_token = tensor.with_side(len(order) - 1, 1)
        codes = View.dense(Buffer.of(replace(tensor, element=levels)), tensor.shape, order)
        peaks = View.dense(Buffer.of(by_token), by_token.shape, order)
        self._emit(bodies.tokens(x, codes, peaks))
        self._peaks[source] = peaks
        return codes

    def tokens(self, _value: int, node: Node, op: compounds.QuantizeTokens) -> View:
        return self._quantized_tokens(node.inputs[0], op.levels)

    def peak(self, _value: int, node: Node, _op: compounds.Peak) -> View:
        if node.inputs[0] not in self._peaks:
            self._quantized_tokens(node.inputs[0], Levels(-1, 1))
        return self._peaks[node.inputs[0]]

    def matmul(self, value: int, node: Node, _op: ops.MatMul) -> View:
        a, b = (self._in_runs(x, self._graph.types[x].shape[-1]) for x in node.inputs)
        y = self._new(value, row_major(4))
        self._emit(bodies.matmul(a, b, y))
        return y

    def attention(self, value: int, node: Node, op: compounds.Attention) -> View:
        q, k, v, *_ = self._graph.sources(node)
        widths = q.shape[3], k.shape[3], v.shape[3], k.shape[2]
        y = self._new(value, (0, 2, 1, 3))  # in which the heads are merged next
        self._emit(bodies.attention(op, list(map(self._in_runs, node.inputs, widths)), y, self._target))
        return y

    def reshape(self, _value: int, node: Node, op: ops.Reshape) -> View:
        x = self._unmoved(node.inputs[0])
        return x.reshaped(op.shape) or x

    def permute(self, _value: int, node: Node, op: ops.Permute) -> View:
        return self._view(node.inputs[0]).permuted(op.axes)

    def select(self, value: int, node: Node, op: ops.Select) -> View:
        x, steps = self._view(node.inputs[0]), op.indices[1:] - op.indices[:-1]
        if (steps == steps[:1]).all() and op.indices.min() >= 0:
            return x.sliced(op.axis, int(op.indices[0]), len(op.indices), int(steps[0]) if len(steps) else 1)
        y = self._new(value, self._wanted.get(value, x.order))
        self._emit(bodies.copy(x, y, op))
        return y

    def slice(self, _value: int, node: Node, op: ops.Slice) -> View:
        return self._view(node.inputs[0]).sliced(op.axis, op.start, op.count, op.step)

    def concat(self, value: int, node: Node, op: ops.Concat) -> View:
        views = {x: self._view(x) for x in node.inputs if not self._graph.types[x].constant}
        first = next(iter(views.values()))
        y, start = self._new(value, self._wanted.get(value, first.order)), 0
        for x in node.inputs:
            part = y.sliced(op.axis, start, self._graph.types[x].shape[op.axis])
            source = views.get(x) or self._constant(x, y.order, as_floats=False).broadcast(part.shape)
            self._emit(bodies.copy(source, part))
            start += part.shape[op.axis]
        return y

    def _deliver(self, view: View, port: Buffer, results: list[View]) -> None:
        """Write an output where the caller wants it: by the step that computes it, where possible."""
        result = View.dense(port, view.shape, row_major(len(view.shape)))
        fusion, is_laid_out = self._drafts[self._writers[view.buffer]].fusion, view.is_dense(result.order)
        is_shared = sum(other.buffer is view.buffer for other in results) > 1
        if is_laid_out and fusion:
            fusion.results[port] = fusion.results[view.buffer]
        elif port.type != Type.FLOAT32:
            self._start_fusion("output", IDENTITY, [view], result)
        elif is_laid_out and not is_shared and view.buffer not in self._read_buffers():
            assert view.buffer.port == NO_PORT
            view.buffer.port = port.port
        else:
            self._emit(bodies.copy(view, result))


def _has_runs(view: View) -> bool:
    """Tell whether the entries along a view's fastest axis are neighbours in memory."""
    nest = view.nest(view.order)
    return bool(nest) and nest[-1][1] == 1


def _with_expression(step: Step, body: PointwiseStep) -> Step:
    step.scratch = scratch_bytes(body)
    step.cost = _POINTWISE_COST * body.size * (body.work + len(body.sources) + len(body.results))
    return step


_RULES: dict[type[ops.Op], Callable[[_Scheduler, int, Node, Any], View]] = {
    ops.Pointwise: _Scheduler.pointwise,
    ops.Quantize: _Scheduler.quantize,
    ops.Conv: _Scheduler.convolution,
    ops.Dense: _Scheduler.product,
    ops.Embedding: _Scheduler.embedding,
    ops.TableRows: _Scheduler.embedding,
    ops.TableProduct: _Scheduler.by_token,
    ops.MaxPool: _Scheduler.pooling,
    ops.AveragePool: _Scheduler.pooling,
    ops.Mean: _Scheduler.pooling,
    ops.Reduce: _Scheduler.reduction,
    ops.Reshape: _Scheduler.reshape,
    ops.Permute: _Scheduler.permute,
    ops.Select: _Scheduler.select,
    ops.Slice: _Scheduler.slice,
    ops.Concat: _Scheduler.concat,
    ops.MatMul: _Scheduler.matmul,
    compounds.Standardize: _Scheduler.by_token,
    compounds.QuantizeTokens: _Scheduler.tokens,
    compounds.Peak: _Scheduler.peak,
    compounds.Attention: _Scheduler.attention,
}
