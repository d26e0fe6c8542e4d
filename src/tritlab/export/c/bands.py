"""Layers, the expression after them and an average of that, run a few pixels at a time so that no float map exists."""

from collections import Counter
from dataclasses import dataclass, replace

from tritlab.export.c.layers import DeviceLayer
from tritlab.plan import memory
from tritlab.plan.steps import AverageStep, Body, Buffer, Kind, Lead, PointwiseStep, Source, Step, Type, python_only
from tritlab.plan.target import MICROCONTROLLER

_LEAST_PIXELS = 8  # of a band, so that a kernel's set-up is shared


@dataclass(eq=False)
class Mean(Body):
    """A `tl_mean` of csrc/device/device.h."""

    channels: int
    width: int
    top: int
    bottom: int
    left: int
    right: int
    divisor: float
    step: AverageStep = python_only()

    c_name, kind, code_bytes = "tl_mean", Kind.AVERAGE, 196

    def reads(self) -> list[Buffer]:
        return self.step.reads()

    def writes(self) -> list[Buffer]:
        return self.step.writes()


@dataclass(eq=False)
class Band(Body):
    """Steps that take turns on `pixels` pixels. What passes between them lies in the scratch memory."""

    layers: list[Step]
    expression: PointwiseStep
    mean: Mean | None
    pixels: int
    places: dict[Buffer, int]  # in the scratch memory, of what passes between them
    sums: int  # where the mean's sums begin there
    spare: int  # and where the kernels' own begins

    kind = Kind.LAYER

    @property
    def first(self) -> DeviceLayer:
        return _layer(self.layers[0])

    @property
    def passed(self) -> list[Buffer]:
        return [*(_layer(step).result for step in self.layers), *([self.mean.step.source] if self.mean else [])]

    def reads(self) -> list[Buffer]:
        return [
            *(_layer(step).source for step in self.layers),
            *(x for x in self.expression.reads() if x not in self.passed),
        ]

    def writes(self) -> list[Buffer]:
        return [
            *(y for y in self.expression.writes() if y not in self.passed),
            *([self.mean.step.result] if self.mean else []),
        ]


def banded(steps: list[Step]) -> list[Step]:
    """Return the steps with each expression fused with the layers just before it, and with an average just after it."""
    readers = Counter(buffer for step in steps for buffer in set(step.body.reads()))
    joined: list[Step] = []
    taken = None
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        body, layers = step.body, list[Step]()
        while isinstance(body, PointwiseStep) and joined and _feeds(joined[-1].body, body, layers, readers):
            layers.insert(0, joined.pop())
        if isinstance(body, PointwiseStep) and layers:
            mean = _mean(following.body, body, _layer(layers[0]), readers) if following else None
            joined.append(_band(layers, body, mean))
            taken = following if mean else None
        elif step is not taken:
            joined.append(step)
    return joined


def leads_in_order(step: PointwiseStep, but: list[Buffer]) -> list[Lead]:
    """A map stores an element when it has read it, so a result may lie over a source that is read in its order."""
    counts = Counter(step.reads())
    sources = [x.buffer for x in step.sources if _is_in_order(x) and counts[x.buffer] == 1 and x.buffer not in but]
    results = [y for y in step.writes() if y not in but]
    # A result's elements must be no wider than its source's.
    return [(y, x, 0) for y in results for x in sources if x.bytes * y.size >= y.bytes * x.size]


def _layer(step: Step) -> DeviceLayer:
    assert isinstance(step.body, DeviceLayer)
    return step.body


def _is_in_order(source: Source) -> bool:
    return source.start == 0 and [axis.stride for axis in source.axes] == [1]


def _feeds(layer: Body, expression: PointwiseStep, others: list[Step], readers: Counter[Buffer]) -> bool:
    if not isinstance(layer, DeviceLayer) or layer.maps > 1 or layer.result.size != expression.size:
        return False
    sources = [source for source in expression.sources if source.buffer is layer.result]
    is_alike = all(_layer(other).output.channels == layer.output.channels for other in others)
    is_private = layer.result.in_arena and readers[layer.result] == 1
    return bool(sources) and all(map(_is_in_order, sources)) and is_alike and is_private


def _mean(step: Body, expression: PointwiseStep, layer: DeviceLayer, readers: Counter[Buffer]) -> Mean | None:
    if not isinstance(step, AverageStep) or step.source not in expression.writes() or readers[step.source] > 1:
        return None
    source = step.input
    if (source.channels, source.size, step.output.pixels) != (layer.output.channels, layer.output.size, 1):
        return None
    top, bottom, left, right = (
        (0, source.height, 0, source.width) if step.bounds is None else step.bounds.ravel().tolist()
    )
    divisor = float(source.pixels if step.divisors is None else step.divisors.item())
    is_plain = top < bottom and left < right and step.source.in_arena
    return Mean(source.channels, source.width, top, bottom, left, right, divisor, step) if is_plain else None


def _band(steps: list[Step], expression: PointwiseStep, mean: Mean | None) -> Step:
    layers = list(map(_layer, steps))
    whole, channels = layers[0].output.pixels, layers[0].output.channels
    pixels = min(whole, max(_LEAST_PIXELS, *(layer.tile for layer in layers)))
    places, used = {}, 0
    port = next((y for y in expression.writes() if y.port >= 0 and y.type == Type.FLOAT32), None)
    for layer in layers:
        if port and pixels == whole and layer.result.type != Type.UINT8:  # the sums can wait where the results will be
            layer.narrow = False
            layer.result.type, layer.result.port = Type.FLOAT32, port.port
            port = None
        else:
            places[layer.result] = used
            used += memory.aligned(layer.result.bytes // whole * pixels, MICROCONTROLLER)
    if mean:
        places[mean.step.source] = used
    sums = used + 4 * channels
    spare = used + 12 * channels if mean else used
    band = Band(steps, expression, mean, pixels, places, sums, spare)
    leads = leads_in_order(expression, band.passed) + [
        (y, layer.source, layer.lead(y.bytes // whole, 0))
        for y in expression.writes()
        for layer in layers
        if y not in band.passed
    ]
    leads = [lead for lead in leads if band.reads().count(lead[1]) == 1]
    scratch, macs = spare + max(step.scratch for step in steps), sum(step.macs for step in steps)
    return replace(steps[0], body=band, scratch=scratch, macs=macs, leads=leads)
