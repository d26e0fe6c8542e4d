"""Graphs of what only language models have: tables with scales for blocks, and attention that a cache can serve."""

import numpy as np

from tritlab.ir import compounds, ops, sides
from tritlab.ir.builder import Builder, apply
from tritlab.ir.decoding import BLOCK, INPUTS
from tritlab.ir.language import Language
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights

TABLES = [(2, 256), (3, 16), (4, 32), (5, 32), (6, 16), (8, 64), (8, 256)]  # bits, and the size of a block


def table_cases(bits, block):
    """Yield a lookup and a product, each with its input and with its result in float64."""
    random = np.random.default_rng(bits)
    codes, floats = random.integers(2**bits, size=(37, 505), dtype=np.uint8), random.normal(size=(2, 37, 512 // block))
    codes[0] = 2**bits - 1  # with a token of equal values, the largest sum
    table = ops.Table.pack(codes, bits, bits % 3, floats[0], floats[1] if bits % 2 else None)
    scales, offsets = floats.repeat(block, 2)[:, :, :505]
    weights = (codes.astype(float) - table.zero) * scales + bits % 2 * offsets
    ids, x = random.integers(37, size=(2, 5)), random.normal(size=(3, 4, 505)).astype(np.float32)
    x[0, 0], x[0, 1] = -7, 0
    builder = Builder()
    yield builder.graph(apply(ops.TableRows(table), builder.input((5,), "int32"))), ids, weights[ids]
    builder = Builder()
    yield builder.graph(apply(ops.TableProduct(table), builder.input((4, 505)))), x, x @ weights.T


def decoder_case(seed):
    """Return a model of one block as `convert` would give it, and some ids with their positions."""
    random, builder, length = np.random.default_rng(seed), Builder(), sides.polynomial((0, 1), BLOCK)
    shared, sharing, width, hidden = (int(random.integers(1, most)) for most in (4, 6, 70, 300))
    ids, positions = (builder.input((length,), "int32") for _ in range(2))
    codes = random.integers(16, size=(40, hidden), dtype=np.uint8)
    table = ops.Table.pack(codes, 4, 8, random.normal(size=(40, -(-hidden // 32))) / 8, None)
    places = ops.Embedding(weights=Weights.pack(random.normal(size=(BLOCK, hidden)), None))

    def product(x, outputs):
        weights = Weights.pack(random.integers(-1, 2, size=(outputs, x.shape[2])), Levels(-1, 1))
        integers = apply(compounds.QuantizeTokens(Levels(-127, 127)), x)
        return apply(ops.Dense(weights=weights), integers) * (0.02 * x.shape[2] ** -0.5)

    x = apply(ops.TableRows(table), ids) + apply(places, positions)
    q, k, v = (
        product(x, heads * width).reshape((1, length, heads, width)).permute([0, 2, 1, 3])
        for heads in (shared * sharing, shared, shared)
    )
    y = apply(compounds.Attention(0.25, causal=True), q, k, v).permute([0, 2, 1, 3])
    y = apply(ops.TableProduct(table), x + product(y.reshape((1, length, shared * sharing * width)), hidden))
    graph = builder.graph(y, input_structure=INPUTS, lengths=(1, BLOCK), language=Language((3,), context=BLOCK))
    return graph, [random.integers(40, size=(1, 90)), np.arange(90)[None]]
