"""Random programs of one layer and its surroundings, or of none, which reach every kernel.

Devices are fitted to these. Each takes one input of pixel values, and has one output of floats.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tritlab.ir import compounds, ops
from tritlab.ir.builder import Builder, Value, apply, concatenate, constant, pointwise
from tritlab.ir.expression import Term
from tritlab.ir.graph import Graph
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window

_BINARY, _TERNARY, _INT4, _INT8 = Levels(-1, 1, 2), Levels(-1, 1), Levels(-7, 7), Levels(-127, 127)
_BYTE, _NIBBLE = Levels(0, 255), Levels(0, 15)

# Weights, inputs, and about how many times slower their multiply-add is than a ternary one.
_OPERANDS = [
    (_TERNARY, _TERNARY, 1),
    (_BINARY, _BINARY, 1),
    (_TERNARY, _NIBBLE, 2),
    (_TERNARY, _BYTE, 3),
    (_INT4, _NIBBLE, 3),
    (_INT8, _BYTE, 12),
    (_TERNARY, None, 8),
    (None, None, 10),
]
_FORMS = ("dense", "conv", "stem", "dense", "large conv", "conv", "large conv", "depthwise")


def probes(rounds: int, most_macs: int, seed: int = 0) -> Iterator[Graph]:
    """Yield each form of layer on each pair of operands, `rounds` times. A ternary layer has up to `most_macs`."""
    random = np.random.default_rng(seed)
    for _ in range(rounds):
        for weights, inputs, slowness in _OPERANDS:
            for form in _FORMS:
                yield _Probe(random, form, weights, inputs, most_macs // slowness).graph
    for _ in range(2 * rounds):
        yield _Probe(random, "tokens", _TERNARY, _BYTE, most_macs // 3).graph


def first_layers(rounds: int, most_macs: int, seed: int = 0) -> Iterator[Graph]:
    """Yield narrow layers on whole images. They have kernels of their own, and more pixels than other probes."""
    random = np.random.default_rng(seed)
    for _ in range(4 * rounds):
        yield _Probe(random, "image", _TERNARY, _BYTE, most_macs // 6).graph


def between_layers(rounds: int, most_elements: int, seed: int = 0) -> Iterator[Graph]:
    """Yield each kind of step that is no layer, `rounds` times in two sizes. Beside a layer, its cost would be lost."""
    random = np.random.default_rng(seed)
    for _ in range(2 * rounds):
        for form in _STEPS:
            channels = _count(random, 4, 128)
            side = _count(random, 2, max(2, math.isqrt(most_elements // channels)))
            builder = Builder()
            yield builder.graph(form(random, builder.input((channels, side, side))))


def streaming(size: int) -> Graph:
    """Return a dense layer of about `size` weights, each a byte that is read once and needs no unpacking."""
    shape = max(128, size // 4096), 4096
    weights = Weights.pack(np.ones(shape, np.int8), _INT8)
    builder = Builder()
    x = apply(ops.Quantize(1.0, _NIBBLE), builder.input(shape[1:]))
    return builder.graph(apply(ops.Dense(weights=weights), x))


def _count(random: np.random.Generator, low: int, high: int) -> int:
    """Return a number that is uniform in its logarithm and, if it is large, a multiple of 8."""
    count = round(math.exp(random.uniform(math.log(low), math.log(high))))
    return count if count < 24 else count // 8 * 8


def _by_channel(x: Value, first: float) -> Value:
    """Return a constant for each channel. Equal ones would become a literal."""
    return constant(np.linspace(first, first + 1, x.shape[1]).reshape(-1, *[1] * (x.rank - 2)))


class _Probe:
    def __init__(
        self, random: np.random.Generator, form: str, weights: Levels | None, inputs: Levels | None, most_macs: int
    ) -> None:
        self._random, builder = random, Builder()
        channels, outputs, side, size = self._sizes(form, most_macs)
        x = builder.input((channels,) if form == "dense" else (channels, side, side))
        if form != "dense" and side % 2 == 0 and self._chance(0.15):  # two maps to an input
            x = x.reshape((2, channels, side // 2, side))
        if inputs:
            x = apply(ops.Quantize(1.0, inputs), x)
        x = apply(self._layer(form, (outputs, channels), size, weights, inputs), x)
        if form != "dense":
            x = self._pool(x)
            if self._chance(0.5):  # with one row left, the layer is nearly all of the whole probe's time
                x = x.take(2, [0])
        x = self._pointwise(x.to("float32"))
        self.graph = builder.graph(x.reshape((1, x.shape[0] * x.shape[1], *x.shape[2:])))

    def _sizes(self, form: str, most_macs: int) -> tuple[int, int, int, int]:
        """Return the input's channels, the output's, the input's side and the window's."""
        if form == "tokens":  # a transformer's layer
            channels, outputs = 96 * self._count(2, 4), 32 * self._count(3, 8)
            return channels, outputs, max(2, math.isqrt(most_macs // (channels * outputs))), 1
        if form == "image":
            channels, outputs = int(self._random.choice([1, 3, 3])), 8 * self._count(1, 8)
            size = int(self._random.choice([3, 3, 3, 5, 7]))
            side = self._count(8, max(8, math.isqrt(most_macs // (channels * outputs * size**2))))
            return channels, outputs, side, size
        while True:
            channels, outputs, side = self._count(8, 512), self._count(8, 512), self._count(4, 48)
            size = int(self._random.choice([1, 3, 3, 3, 5]))
            if form == "dense":
                channels, outputs, side, size = self._count(16, 4096), self._count(8, 1024), 1, 1
            elif form == "stem":
                channels, outputs = int(self._random.choice([1, 3])), self._count(8, 96)
                size = int(self._random.choice([3, 3, 5, 7]))
            elif form == "depthwise":
                outputs, size = channels, max(size, 3)
            macs = outputs * side**2 * size**2 * (16 if form == "depthwise" else channels)
            if form == "large conv" and macs < most_macs / 3:
                continue
            # A lone row cannot share its weights, and tensors cost time of their own.
            if macs * (16 if form == "dense" else 1) <= most_macs and (channels + outputs) * side**2 <= most_macs / 64:
                return channels, outputs, side, size

    def _count(self, low: int, high: int) -> int:
        return _count(self._random, low, high)

    def _chance(self, share: float) -> bool:
        return bool(self._random.random() < share)

    def _layer(
        self, form: str, widths: tuple[int, int], size: int, levels: Levels | None, inputs: Levels | None
    ) -> ops.Layer:
        outputs, channels = widths
        groups = channels if form == "depthwise" else 1
        shape = (outputs, channels) if form == "dense" else (outputs, channels // groups, size, size)
        if levels:
            # Trained weights are mostly small, which decides whether a layer's sums fit a narrow kernel.
            codes = self._random.integers(min(levels.count, 15), size=shape, dtype=np.int8) * levels.spacing
            weights = Weights.pack(codes + max(levels.low, -7), levels)
        else:
            weights = Weights.pack(self._random.random(shape, np.float32), None)
        after = None
        if inputs and not self._chance(0.3):
            after = _NIBBLE if levels is _INT4 else _TERNARY
        thresholds = np.tile(np.arange(after.count - 1, dtype=np.int32), (outputs, 1)) if after else None
        if form == "dense":
            return ops.Dense(weights=weights, thresholds=thresholds, levels=after)
        stride = 2 if self._chance(0.5 if form == "image" else 0.2) else 1
        window = Window((size, size), (stride, stride), padding=(size // 2,) * 4)
        return ops.Conv(weights=weights, thresholds=thresholds, levels=after, window=window, groups=groups)

    def _pool(self, x: Value) -> Value:
        size = 3 if self._chance(0.4) else 2
        return apply(ops.MaxPool(Window((size, size), (2, 2))), x) if self._chance(0.4) and x.shape[2] >= size else x

    def _pointwise(self, start: Value) -> Value:
        links: list[Callable[[Value], Value]] = [
            lambda x: x * _by_channel(x, 2) + _by_channel(x, 1),
            lambda x: x.at_least(0.0).at_most(6.0),
            lambda x: x / _by_channel(x, 3),
            lambda x: x + start,
        ]
        x = start
        for link in links:
            x = link(x) if self._chance(0.4) else x
        return x


def _requantized(_: np.random.Generator, x: Value) -> Value:
    for _turn in range(4):
        x = apply(ops.Quantize(1.0, _TERNARY), x).to("float32")
    return x


def _expression(random: np.random.Generator, x: Value) -> Value:
    """A run of additions, products and comparisons, as long as an activation function's, with some divisions."""
    length, divisions = _count(random, 1, 24), int(random.integers(3))

    def function(x: Term, gain: Term) -> Term:
        y = x * gain
        for index in range(length):
            y = (y * 0.5 + x, y.at_most(100.0), y - x)[index % 3]
        for _ in range(divisions):
            y = y / (x + 1)
        return y

    x = _channels_last(x) if random.random() < 0.5 else x
    return pointwise(function, x, _by_channel(x, 1))


def _channels_last(x: Value) -> Value:
    """Return the values as a layer would leave them in memory."""
    return apply(ops.MaxPool(Window((1, 1))), x)


def _pooled(random: np.random.Generator, x: Value) -> Value:
    size = min(x.shape[2], int(random.integers(2, 4)))
    x = apply(ops.Quantize(64.0, _TERNARY), x) if random.random() < 0.5 else x
    return apply(ops.MaxPool(Window((size, size), (int(random.integers(1, 3)),) * 2)), x).to("float32")


def _averaged(random: np.random.Generator, x: Value) -> Value:
    size = int(random.choice([2, x.shape[2]]))
    spans = np.array([(at, at + size) for at in range(0, x.shape[2] - size + 1, size)], np.int32)
    return apply(ops.AveragePool(spans, spans, np.full((len(spans),) * 2, size**2, np.float32)), x)


def _reduced(kind: str) -> Callable[[np.random.Generator, Value], Value]:
    def form(random: np.random.Generator, x: Value) -> Value:
        x = x.reshape((1, x.shape[1], x.shape[2] * x.shape[3]))
        reduced = apply(ops.Reduce(kind, int(random.integers(1, 3))), x)
        return x - reduced if random.random() < 0.3 else reduced

    return form


def _embedded(random: np.random.Generator, x: Value) -> Value:
    table = np.ones((256, x.shape[1]), np.int8)
    weights = Weights.pack(table, [_TERNARY, _INT4, None][random.integers(3)])
    return apply(ops.Embedding(weights=weights), x.take(1, [0]).to("int32"))


def _standardized(_: np.random.Generator, x: Value) -> Value:
    return apply(compounds.Standardize(2.0**-16), x.permute([0, 2, 3, 1]))


def _by_token(_: np.random.Generator, x: Value) -> Value:
    return apply(compounds.QuantizeTokens(_INT8), x.permute([0, 2, 3, 1])).to("float32")


def _as_tokens(x: Value) -> Value:
    """Return one head, of few enough tokens that their pairs take no longer than other probes."""
    tokens = x.reshape((1, 1, x.shape[2] * x.shape[3], x.shape[1]))
    return tokens.take(2, range(min(tokens.shape[2], 2 * x.shape[2])))


def _attended(_: np.random.Generator, x: Value) -> Value:
    return apply(compounds.Attention(2.0**-16), *[_as_tokens(x)] * 3)


def _multiplied(_: np.random.Generator, x: Value) -> Value:
    tokens = _as_tokens(x)
    return apply(ops.MatMul(), tokens, tokens.permute([0, 1, 3, 2]))


def _concatenated(random: np.random.Generator, x: Value) -> Value:
    return concatenate([x] * int(random.integers(2, 4)), int(random.integers(1, 4)))


def _padded(random: np.random.Generator, x: Value) -> Value:
    axis = int(random.integers(1, 4))
    return x.take(axis, np.arange(-1, x.shape[axis]))


def _sliced(_: np.random.Generator, x: Value) -> Value:
    return x.take(1, np.arange(1, x.shape[1]))


_STEPS = [_requantized, _expression, _expression, _pooled, *[_averaged, _reduced("sum"), _reduced("max")] * 2]
_STEPS += [_embedded, _concatenated, _padded, _sliced, _standardized, _by_token, _attended, _multiplied]
