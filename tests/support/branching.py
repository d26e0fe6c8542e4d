"""Random graphs of every operation, with several inputs and outputs, broadcasts, and axes in any order."""

import math

import numpy as np

from support import graphs
from support.graphs import Growing, pick, values
from tritlab.ir import ops
from tritlab.ir.builder import concatenate, constant, pointwise
from tritlab.ir.expression import Term
from tritlab.ir.graph import Output
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.weights import Weights

#: Where a primitive or a conversion is likeliest to go wrong.
EDGES = np.float32(
    [
        *(0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, -2.5, 1e-45, -1e-40, 2**-126, 126.5, 127, 128, -126, -126.5, -127),
        *(2**23 + 1, -(2**23) + 0.5, 2**31, -(2**31), 3e38, -3e38, np.inf, -np.inf, np.nan),
    ]
)
_SIDES = [1, 2, 3, 4, 5, 6, 8, 16, 17, 33]
_EXACT_PAIRS = [pair for pair in graphs.PAIRS if all(pair)]


def random_function(rng, length):
    """Return a function of any number of terms, made of random primitives."""
    seed = rng.integers(2**32)

    def function(*arguments):
        own = np.random.default_rng(seed)
        terms = [sum(arguments[1:], arguments[0]), *arguments]
        for _ in range(length):
            name = pick(own, list(PRIMITIVES))
            others = [pick(own, [*terms, Term.of(own.standard_normal())]) for _ in range(PRIMITIVES[name].arity - 1)]
            operands = [terms[0], *others]
            terms.insert(0, Term(name, tuple(operands[i] for i in own.permutation(len(operands)))) + terms[0] * 0.5)
        return terms[0]

    return function


class _Branching(Growing):
    def __init__(self, rng, x):
        super().__init__(rng, x)
        self.floats = [self.value]

    def axis(self):
        return int(self.rng.integers(1, self.value.rank))

    def tame(self):
        """Bring the last value back to finite floats of a moderate size."""
        self.add(lambda x: pointwise(lambda x: x.equals(x).select(x, 0.25).at_least(-50.0).at_most(50.0), x))

    def partner(self):
        """Return an earlier value, a constant or a reduction that broadcasts against the last value."""
        rng, x = self.rng, self.value
        alike = [y for y in self.floats if y.rank == x.rank and y.shape[0] == x.shape[0]]
        fitting = [y for y in alike if all(a in (1, b) for a, b in zip(y.shape, x.shape, strict=True))]
        if fitting and rng.random() < 0.5:
            return pick(rng, fitting)
        if rng.random() < 0.5:
            return constant(values(rng, None, (1, *(pick(rng, [1, side]) for side in x.shape[1:]))))
        self.add(ops.Reduce(pick(rng, ["sum", "sum", "max", "argmax"]), self.axis()))
        reduced, self.value = self.value, x
        return reduced

    def expression(self):
        others = [self.partner() for _ in range(self.rng.integers(3))]
        function = random_function(self.rng, pick(self.rng, [0, 1, 2, 6]))
        self.add(lambda x: pointwise(function, x, *others))
        self.tame()

    def converted(self):
        self.add(lambda x: (x * 3.0).at_most(1e6).at_least(-1e6).to(pick(self.rng, ["int32", "bool"])))
        self.floats.append(self.value)
        if self.rng.random() < 0.5:
            self.moved()
        self.add(lambda x: x - 0.5)

    def reduced(self):
        self.add(ops.Reduce(pick(self.rng, ["sum", "max"]), self.axis()))

    def moved(self):
        rng, shape = self.rng, self.value.shape
        axis = self.axis()
        side = shape[axis]
        factor = pick(rng, [f for f in range(1, side + 1) if side % f == 0])
        start, step = int(rng.integers(side)), pick(rng, [1, 1, 2, -1])
        options = [
            lambda x: x.permute((0, *(1 + rng.permutation(len(shape) - 1)).tolist())),
            lambda x: x.take(axis, np.arange(side)[start::step]),
            lambda x: x.take(axis, rng.integers(side, size=pick(rng, [1, 3, side]))),
            lambda x: x.take(axis, [start] * 3),
            lambda x: x.reshape((shape[0], *shape[:0:-1])),
        ]
        if axis == 1:
            options.append(lambda x: x.reshape((shape[0] * factor, side // factor, *shape[2:])))
        if len(shape) < 6:
            options.append(lambda x: x.reshape((*shape[:axis], factor, side // factor, *shape[axis + 1 :])))
        if len(shape) > 2:
            options.append(lambda x: x.reshape((*shape[: axis - 1], shape[axis - 1] * side, *shape[axis + 1 :])))
        self.add(pick(rng, options))

    def padded(self):
        self.select(self.axis())

    def concatenated(self):
        x, axis = self.value, self.axis()
        fitting = [
            y for y in self.floats if y.rank == x.rank and y.type.with_side(axis, 1) == x.type.with_side(axis, 1)
        ] or [x]
        token = constant(values(self.rng, None, x.type.with_side(axis, 2).with_side(0, 1).shape))
        parts = [x, *(pick(self.rng, [*fitting, token]) for _ in range(pick(self.rng, [1, 2])))]
        self.add(lambda _: concatenate([parts[i] for i in self.rng.permutation(len(parts))], axis))

    def weighted(self):
        rng = self.rng
        weights, inputs = pick(rng, _EXACT_PAIRS)
        self.quantize(inputs)
        if rng.random() < 0.3:
            self.moved()
        if self.value.rank == 4 and rng.random() < 0.7:
            self.layer(weights, None)
        else:
            self.product(ops.Dense, weights, (pick(rng, _SIDES), self.value.shape[-1]), None)
        self.add(lambda x: x / (float(self.magnitude()) + 1))

    def pooled(self):
        if self.value.rank in (3, 4):
            self.average()
        if self.value.rank == 4:
            self.add(ops.MaxPool(graphs.random_window(self.rng, self.value.shape[1:], pooling=True)))

    def embedded(self):
        if self.value.rank < 6:
            axis, levels = self.axis(), pick(self.rng, [graphs.TERNARY, graphs.BINARY, graphs.INT4, graphs.INT8, None])
            table = values(self.rng, levels, (self.value.shape[axis], pick(self.rng, _SIDES)))
            self.add(ops.Reduce("argmax", axis))
            self.add(ops.Embedding(weights=Weights.pack(table, levels)))


def branching_case(seed):
    """Return a graph whose layers all sum integers, and a list with a batch of each of its inputs."""
    rng = np.random.default_rng(seed)
    batch = pick(rng, [1, 2, 3, 5])
    shape = tuple(pick(rng, _SIDES) for _ in range(pick(rng, [1, 2, 3, 3, 3])))
    inputs = [values(rng, None, (batch, *shape))]
    graph = _Branching(rng, inputs[0])
    for dtype in rng.permutation(["float32", "int32", "bool"])[: pick(rng, [0, 0, 1, 3])]:
        inputs.append(rng.integers(-3, 4, (batch, *(pick(rng, [1, side]) for side in shape))).astype(dtype))
        graph.input(inputs[-1])
        graph.floats.append(graph.value)
    graph.value = graph.floats[0]

    kinds = ["expression"] * 4 + ["moved"] * 4 + ["weighted"] * 2
    kinds += ["converted", "reduced", "padded", "concatenated", "pooled", "embedded"]
    for _ in range(rng.integers(1, 10)):
        if graph.value.type.size < 6000:
            getattr(graph, pick(rng, kinds))()
            graph.floats.append(graph.value)

    outputs = []
    for y in [graph.value, *(pick(rng, graph.floats) for _ in range(pick(rng, [0, 0, 1, 3])))]:
        y = y if y.shape[0] == 1 else y.reshape((1, math.prod(y.shape)))
        outputs.append(Output(y.index, pick(rng, ["int32", "int64"]) if y.type.element == "int32" else y.type.element))
    names = tuple(f"y{index}" for index in range(len(outputs)))
    return graph.builder.graph(
        *outputs,
        input_structure=Structure("tuple", (TENSOR,) * len(inputs)) if len(inputs) > 1 else TENSOR,
        output_structure=Structure("dict", (TENSOR,) * len(outputs), names) if len(outputs) > 1 else TENSOR,
    ), inputs


def primitive_case(name):
    """Return a graph of one primitive, on every combination of `EDGES`, and its inputs."""
    arity = PRIMITIVES[name].arity
    grids = np.meshgrid(*[EDGES] * arity, indexing="ij")
    x = np.ones((1, grids[0].size), np.float32)
    # The operands are constants times one, because a run refuses inputs that are not finite.
    operands = [constant(grid.reshape(1, -1)) for grid in grids]
    return graphs.chain(x.shape[1:], lambda one: one.primitive(name, *(one * each for each in operands))), [x]


def run(program, inputs, **options):
    """Return a program's outputs as a list, for a list of inputs."""
    outputs = program.run(tuple(inputs) if len(inputs) > 1 else inputs[0], **options)
    return list(outputs.values()) if isinstance(outputs, dict) else [outputs]
