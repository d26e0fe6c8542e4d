"""Programs that reach what is particular to the exports, beside those of `support.graphs`."""

import numpy as np

from support import branching, graphs
from support.graphs import BINARY, BIT, BYTE, CAST, INT4, INT8, TERNARY, TRIT, affine, pick, values
from tritlab.ir import ops, reference
from tritlab.ir.builder import Builder, apply, concatenate, constant, pointwise
from tritlab.ir.expression import Term
from tritlab.ir.graph import Graph, Node, Output, pruned
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window

HOSTILE = ('say "hi"\\', "*/ x /* ??/", "line\nbreak %s @name ${x}", "Größe 猫1", "")


def floats(*numbers):
    return np.array(numbers, np.float32)


def stack_case(seed):
    """Return convolutions on codes with pools that lie side by side, as small image networks have them, and a batch."""
    rng = np.random.default_rng(seed)
    shape = (pick(rng, [1, 2, 3, 4, 7]), *(int(side) for side in rng.integers(6, 21, pick(rng, [1, 2, 2, 2]))))
    x = rng.integers(256, size=(2, *shape)).astype(np.float32)
    graph = graphs.Growing(rng, x)
    levels = pick(rng, [BYTE, INT8, TERNARY, TRIT, BINARY])
    graph.add(affine(rng.uniform(0.5, 1, pick(rng, [1, shape[0]])), -100.0 * (levels.low < 0)))
    graph.add(ops.Quantize(float(np.float32(100 / levels.peak)), levels))
    for _ in range(rng.integers(1, 4)):
        channels, flat = graph.x.shape[1], graph.x.ndim == 3
        groups = pick(rng, [1, 1, 1, channels, 2 - channels % 2])
        window = Window((1, 3), padding=(0, 1, 0, 1)) if flat else Window((3, 3), padding=(1, 1, 1, 1))
        window = window if rng.random() < 0.7 else graphs.random_window(rng, graph.x.shape[1:])
        size = (groups * pick(rng, [1, 4, 5, 12, 33][: 5 if groups < 3 else 2]), channels // groups, *window.size)
        kind = pick(rng, [TERNARY, TERNARY, TERNARY, BINARY, INT4])
        layer = {"weights": Weights.pack(values(rng, kind, size), kind), "window": window, "groups": groups}
        levels = pick(rng, [TERNARY, TERNARY, TRIT, TRIT, BINARY, BIT, Levels(0, 15), Levels(-3, 3, 2)])
        sums = np.moveaxis(ops.Conv(**layer).apply(graph.x), 1, 0).reshape(size[0], -1)
        drawn = np.take_along_axis(sums, rng.integers(sums.shape[1], size=(size[0], levels.count - 1)), 1)
        drawn[0, -1], drawn[-1, 0] = 2**24 + 1, pick(rng, [0, -(2**24) - 1])
        graph.add(ops.Conv(**layer, thresholds=np.sort(drawn.astype(np.int32)), levels=levels))
        _, height, width = graph.value.type.map
        side = pick(rng, [(2, 2), (2, 2), (1, 4), (3, 3), (2, 1), (4, 4)])
        side = min(side[0], height), min(side[1], width)
        if rng.random() < 0.7:
            over = (0, 0, *(pick(rng, [0, count - 1]) for count in side))  # as ceil_mode gives
            graph.add(ops.MaxPool(Window(side, side, padding=over), pick(rng, [None, rng.random(size[0]) < 0.5])))
    if rng.random() < 0.5:
        inputs = graph.value.type.size
        graph.add(ops.Reshape((1, inputs)))
        graph.add(ops.Dense(weights=Weights.pack(values(rng, TERNARY, (pick(rng, [2, 10, 16, 27]), inputs)), TERNARY)))
    else:
        graph.add(CAST)
    return graph.graph(), x


def residual_case(seed):
    """Return blocks with shortcuts of every kind and perhaps an average, and a list of inputs."""
    rng, builder = np.random.default_rng(seed), Builder()
    shape = pick(rng, [1, 3]), pick(rng, [1, 5, 9]), pick(rng, [3, 8])
    given = builder.input(shape)

    def layer(x, channels, size, stride=1):
        levels, kind = pick(rng, [TRIT, TRIT, TERNARY, BYTE, INT8]), pick(rng, [TERNARY, TERNARY, BINARY, INT4, INT8])
        groups = channels if channels == x.shape[1] and rng.random() < 0.3 else 1
        weights = Weights.pack(values(rng, kind, (channels, x.shape[1] // groups, size, size)), kind)
        codes = apply(ops.Quantize(float(np.float32((200 if x is given else 3) / levels.peak)), levels), x)
        window = Window((size, size), (stride, stride), padding=(size // 2,) * 4)
        gain = 3 / (levels.peak * kind.peak * weights.fan_in**0.5)
        sums = apply(ops.Conv(weights=weights, window=window, groups=groups), codes)
        return affine(rng.uniform(-gain, gain, channels), rng.normal(size=channels))(sums)

    x = layer(given, pick(rng, [4, 9, 16]), pick(rng, [1, 3])).at_least(0.0)
    for _ in range(rng.integers(1, 4)):
        channels, stride = pick(rng, [(x.shape[1], 1), (x.shape[1], 1), (pick(rng, [6, 18, 67]), pick(rng, [1, 2]))])
        branch = layer(layer(x, pick(rng, [channels, 5]), 3, stride).at_least(0.0), channels, pick(rng, [1, 3]))
        x = branch + (x if branch.shape == x.shape else layer(x, channels, 1, stride))
        x = x.at_least(0.0) if rng.random() < 0.7 else x
    if rng.random() < 0.6:
        spans = (
            np.array([[pick(rng, [0, side // 3]), side - pick(rng, [0, side // 3])]], np.int32) for side in x.shape[2:]
        )
        x = apply(ops.AveragePool(*spans, floats(7)[None]), x)
    return builder.graph(x), [rng.integers(256, size=(2, *shape)).astype(np.float32)]


def small_vgg(width=12):
    """Return the graph of the recipe fashion-mnist-tiny, with random weights and thresholds."""
    rng, same = np.random.default_rng(0), Window((3, 3), padding=(1, 1, 1, 1))

    def layer(kind, shape, spread=1, **options):
        thresholds = np.sort(rng.normal(0, spread * np.prod(shape[1:]) ** 0.5, (shape[0], 2))).astype(np.int32)
        weights = Weights.pack(values(rng, TERNARY, shape), TERNARY)
        return kind(weights=weights, **{"thresholds": thresholds, "levels": TRIT} | options)

    operations, inputs = [affine(1, -73), ops.Quantize(1.5, INT8)], 1
    for outputs in width, 2 * width, 4 * width:
        operations.append(layer(ops.Conv, (outputs, inputs, 3, 3), 50 if inputs == 1 else 1, window=same))
        operations += [layer(ops.Conv, (outputs, outputs, 3, 3), window=same), ops.MaxPool(Window((2, 2), (2, 2)))]
        inputs = outputs
    operations += [ops.Reshape((1, 9 * inputs)), layer(ops.Dense, (8 * width, 9 * inputs))]
    operations += [layer(ops.Dense, (8 * width,) * 2), layer(ops.Dense, (10, 8 * width), thresholds=None, levels=None)]
    return graphs.chain((1, 28, 28), *operations, *(affine(*values(rng, None, (2, 10))) for _ in range(2)))


def any_case(seed):
    """Return a program of either kind."""
    return stack_case(seed // 2) if seed % 2 else graphs.random_case(seed // 2)


def special_case(seed):
    """Return a short expression, and perhaps a reduction of it, on zeros, infinities and NaN; and a list of its inputs.

    Its constants are those that an optimizer has rules for, and its operands broadcast in every way.
    """
    rng, builder = np.random.default_rng(seed), Builder()
    shape = pick(rng, [1, 3, 16]), pick(rng, [1, 2, 5]), pick(rng, [1, 4, 19, 40])
    usual = floats(0, 0, -0.0, -0.0, 1, 1, -1, 3, 0.1, -0.7)

    def draw(rows, pool):
        return rng.choice(pool, (rows, *(pick(rng, [1, side, side]) for side in shape)))

    pool = pick(rng, [usual, -np.abs(usual), np.concatenate([usual, branching.EDGES])])
    inputs = [draw(3, pool[np.isfinite(pool)]) for _ in range(2)]
    live = [builder.input(x.shape[1:]) for x in inputs]
    if rng.random() < 0.3:
        live[0] = live[0] * constant(draw(1, floats(1, 1, 1, np.inf, -np.inf, np.nan)))

    def function(*arguments):
        terms = list(arguments)
        for _ in range(pick(rng, [0, 1, 1, 2, 2, 3, 5])):
            name = pick(rng, list(PRIMITIVES))
            others = [
                pick(rng, terms) if rng.random() < 0.5 else Term.of(pick(rng, [*usual, np.inf, -np.inf, np.nan]))
                for _ in range(PRIMITIVES[name].arity - 1)
            ]
            operands = [terms[0], *others]
            terms.insert(0, Term(name, tuple(operands[i] for i in rng.permutation(len(operands)))))
        return terms[0]

    live.insert(pick(rng, [0, 1, 1, 1, 2, 2, 2, 2]), constant(draw(1, pool)))
    y = pointwise(function, *live)
    window, axis = graphs.random_window(rng, y.shape[1:], pooling=True), int(rng.integers(1, 4))
    whole = [np.array([[0, side]], np.int32) for side in y.shape[2:]]
    endings = [
        *(ops.Reduce(kind, axis) for kind in ("sum", "max", "argmax")),
        ops.MaxPool(window),
        ops.AveragePool(*whole, floats(-3)[None]),
        ops.Quantize(0.5, pick(rng, [TERNARY, BINARY, TRIT])),
    ]
    if rng.random() < 0.5:
        y = apply(pick(rng, endings), y).to("float32")
    y = pick(rng, [y, y, y, -1.0 / y, y > 0.0, y.to("bool")])
    return builder.graph(y, input_structure=Structure("tuple", (TENSOR, TENSOR))), inputs


def _edge_cases():
    zeros = floats(-0.0, 0.0, 0.0, -0.0, -1.0, -0.0, -0.0, -0.0, 1.0, -1.0, -2.0, 0.0).reshape(1, 1, 2, 6)
    near = np.concatenate([np.nextafter(floats(-1.5, -0.5, 0, 0.5, 1.5), to) for to in floats(-9, 9)])
    ties = np.concatenate([near, floats(-1.5, -0.5, -0.0, 0, 0.5, 1.5, 3e38, -3e38)])[None]
    ties = np.where(np.abs(ties) < 1e-40, np.sign(ties) * np.float32(1e-30), ties)
    spans = np.array([[0, 1]], np.int32), np.array([[0, 1], [3, 4], [0, 2]], np.int32)
    negated = Weights.pack(-np.ones((1, 1, 1, 1), np.int8), TERNARY)
    ones = Weights.pack(np.ones((1, 1, 3, 3), np.int8), BINARY)
    noise = np.random.default_rng(0).standard_normal((1, 3, 40), np.float32)
    on_zeros = {
        "nothing": [],
        "relu": [lambda x: x.at_least(0.0)],
        "bounds of minus zero": [
            lambda x: x.at_most(-0.0),
            affine(-1, -0.0),
            lambda x: pointwise(lambda x: x.at_least(-0.0).at_most(1.5), x),
        ],
        "a shift of zero": [affine(-2, 0)],
        "leaky": [lambda x: x.leak(0.0)],
        "pooled zeros": [ops.MaxPool(Window((1, 2), (1, 2)))],
        "averaged zeros": [ops.AveragePool(*spans, floats(1, -2, 3)[None])],
        "summed zeros": [ops.Quantize(1.0, TERNARY), ops.Conv(weights=negated, window=Window((1, 1)))],
        "a fill of minus zero": [lambda x: x.take(3, [-1, 0, 4], -0.0)],
    }
    cases = {name: (graphs.chain((1, 2, 6), *operations), zeros) for name, operations in on_zeros.items()}
    for levels in TERNARY, BINARY, TRIT, INT8:
        cases[f"ties {levels!r}"] = graphs.chain(ties.shape[1:], ops.Quantize(1.0, levels), CAST), ties
    padded = ops.Quantize(1.0, BINARY), ops.Conv(weights=ones, window=Window((3, 3), padding=(1, 1, 1, 1)))
    cases["binary padding"] = graphs.chain((1, 3, 3), *padded), np.ones((1, 1, 3, 3), np.float32)
    rounded = affine(noise[0, :, 0], noise[0, :, 1]), lambda x: x / 3.0, affine(0.1, 0.7)
    cases["two roundings"] = graphs.chain((3, 40), *rounded), noise
    cases["one number"] = graphs.chain((), ops.Quantize(0.375, TERNARY), CAST, lambda x: x * 0.1 + 0.7), floats(0.2)
    cases["five axes"] = (
        graphs.chain((3, 2, 2, 5, 2), ops.Quantize(0.375, INT4), CAST),
        noise.reshape(1, 3, 2, 2, 5, 2),
    )
    doubled = rounded[0], lambda x: x + x, lambda x: concatenate([x, x], 2)
    cases["a value read twice"] = graphs.chain((3, 40), *doubled), noise
    # The sums are 2²⁴ and -2²⁴, each one away from a threshold that float32 cannot hold.
    extreme = Weights.pack(np.repeat(np.array([[64], [-64]]), 2048, axis=1), Levels(-64, 64))
    limits = np.array([[2**24, 2**24 + 1], [-(2**24), -(2**24) + 1]], np.int32)
    largest = (
        ops.Quantize(1.0, Levels(0, 128)),
        ops.Dense(weights=extreme, thresholds=limits, levels=TERNARY),
        CAST,
    )
    cases["the largest sums"] = graphs.chain((2048,), *largest), np.full((1, 2048), 128, np.float32)
    return cases


EDGES = _edge_cases()


def labelled(classes=HOSTILE, **facts):
    """Return a small classifier whose node and class names are all trouble."""
    weights = Weights.pack(values(np.random.default_rng(0), TERNARY, (len(classes), 6)), TERNARY)
    names = ["*/ int x; /*\\", "a\n#error\0\ud800??/"]
    nodes = (
        Node(ops.Input((1, 6)), (), "input"),
        Node(ops.Quantize(0.5, TERNARY), (0,), names[0]),
        Node(ops.Dense(weights=weights), (1,), names[1]),
    )
    return Graph(nodes, (Output(2),), classes=tuple(classes), **facts)


def check_first_float_layer(graph, x, run):
    """Hold `run` to the reference up to the first layer that sums floats. Past it, a last bit can flip a code."""
    value = [node.name for node in graph.nodes].index(graph.float_layers()[0])
    front = Graph(*pruned(graph.nodes, [Output(value)]))
    (expected,) = reference.run(front, x)
    np.testing.assert_allclose(run(front), expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def feeds(onnx_graph, inputs):
    """Return the inputs by their names in an ONNX graph, which takes integers as int64."""
    arrays = (x.astype(np.int64) if x.dtype == np.int32 else x for x in inputs)
    return {port.name: x for port, x in zip(onnx_graph.input, arrays, strict=True)}
