"""The graph of a Llama or a BitNet, which takes a block of tokens and their positions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tritlab.conversion.checkpoint import Checkpoint, Linear, Norm
from tritlab.functions import activations
from tritlab.ir import compounds, ops, sides
from tritlab.ir.builder import Builder, Value, apply, constant, pointwise
from tritlab.ir.decoding import BLOCK
from tritlab.ir.expression import Term
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.progress import OnProgress

#: By their names in transformers.
ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    "silu": activations.silu,
    "swish": activations.silu,
    "relu": lambda x: x.at_least(0.0),
    "relu2": lambda x: x.at_least(0.0) * x.at_least(0.0),
    "gelu": activations.gelu,
    "gelu_new": partial(activations.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(activations.gelu, approximate="tanh"),
}

_TRITS, _BYTES = Levels(-1, 1), Levels(-127, 127)


@dataclass(frozen=True)
class _Tokens:
    """Values, times a factor for each token. An RMS norm's factor changes no quantized value, so it stays apart."""

    values: Value
    factor: Value | None = None

    @classmethod
    def normed(cls, x: Value, norm: Norm) -> "_Tokens":
        squares, width = apply(ops.Reduce("sum", 2), x * x), x.shape[2]
        values = x * constant(norm.gains)
        return cls(values, pointwise(lambda squares: 1 / (squares / width + norm.eps).sqrt(), squares))

    @cached_property
    def whole(self) -> Value:
        return self.values if self.factor is None else self.values * self.factor

    @cached_property
    def quantized(self) -> tuple[Value, Value]:
        """The integers, and each token's scale."""
        integers = apply(compounds.QuantizeTokens(_BYTES), self.values)
        unit = apply(compounds.Peak(), self.values) / 127
        return integers, unit if self.factor is None else unit * self.factor


def _product(x: _Tokens, layer: Linear) -> Value:
    x = _Tokens.normed(x.whole, layer.norm) if layer.norm else x
    if isinstance(layer.weights, ops.Table):
        y = apply(ops.TableProduct(layer.weights), x.whole)
    else:
        integers, unit = x.quantized
        terms: list[Value] = []
        for first, trits, scales in layer.weights.parts():
            is_all = trits.shape[1] == integers.shape[2]
            part = integers if is_all else apply(ops.Slice(2, first, trits.shape[1]), integers)
            term = apply(ops.Dense(weights=Weights.pack(trits, _TRITS)), part) * constant(scales)
            terms.append(terms[-1] + term if terms else term)
        y = terms[-1] * unit
    return y if layer.bias is None else y + constant(layer.bias)


class _Model:
    def __init__(self, checkpoint: Checkpoint, context: int) -> None:
        self.builder, self._checkpoint, self._settings = Builder(), checkpoint, checkpoint.settings
        self._length = sides.polynomial((0, 1), BLOCK)
        self.ids, positions = (self.builder.input((self._length,), "int32") for _ in range(2))
        self.builder.name = "model.rotary_emb"
        angles = np.arange(context)[:, None] * self._settings.frequencies

        def looked_up(table: np.ndarray) -> Value:
            rows = apply(ops.Embedding(weights=Weights.pack(table, None)), positions)
            return rows.reshape((1, self._length, 1, 1, table.shape[1]))

        self._cosines = looked_up(np.cos(angles))
        self._sines = looked_up(np.sin(angles)) * constant([[-1.0], [1.0]])

    def normed(self, module: str, x: Value) -> _Tokens:
        self.builder.name = module
        return _Tokens.normed(x, Norm(self._checkpoint.gains(module, x.shape[2]), self._settings.eps))

    def _inner(self, module: str, x: Value) -> _Tokens:
        return self.normed(module, x) if self._settings.has_inner_norms else _Tokens(x)

    def _linear(self, module: str, x: _Tokens, outputs: int) -> Value:
        self.builder.name = module
        return _product(x, self._checkpoint.linear(module, outputs, x.values.shape[2]))

    def _heads(self, module: str, x: _Tokens, heads: int, turns: bool) -> Value:
        width = self._settings.head_width
        y = self._linear(module, x, heads * width)
        if turns:
            halves = y.reshape((1, self._length, heads, 2, width // 2))
            y = pointwise(
                lambda x, other, cos, sin: x * cos + other * sin,
                halves,
                halves.take(3, [1, 0]),
                self._cosines,
                self._sines,
            )
        return y.reshape((1, self._length, heads, width)).permute([0, 2, 1, 3])

    def attention(self, path: str, x: _Tokens) -> Value:
        settings = self._settings
        q = self._heads(f"{path}.q_proj", x, settings.heads, turns=True)
        k = self._heads(f"{path}.k_proj", x, settings.key_heads, turns=True)
        v = self._heads(f"{path}.v_proj", x, settings.key_heads, turns=False)
        self.builder.name = path
        y = apply(compounds.Attention(float(np.float32(settings.head_width**-0.5)), causal=True), q, k, v)
        y = y.permute([0, 2, 1, 3]).reshape((1, self._length, settings.heads * settings.head_width))
        return self._linear(f"{path}.o_proj", self._inner(f"{path}.attn_sub_norm", y), settings.hidden)

    def feed_forward(self, path: str, x: _Tokens) -> Value:
        gate = self._linear(f"{path}.gate_proj", x, self._settings.inner)
        gate = pointwise(ACTIVATIONS[self._settings.activation], gate)
        y = gate * self._linear(f"{path}.up_proj", x, self._settings.inner)
        return self._linear(f"{path}.down_proj", self._inner(f"{path}.ffn_sub_norm", y), self._settings.hidden)


def logits_of(checkpoint: Checkpoint, context: int, on_progress: OnProgress) -> tuple[Builder, Value]:
    """Read a checkpoint layer by layer, and return the graph so far with its output."""
    model, layers = _Model(checkpoint, context), checkpoint.settings.layers
    on_progress(0, layers + 1, "converting the tables")
    embedding, head = checkpoint.tables()
    model.builder.name = "model.embed_tokens"
    x = apply(ops.TableRows(embedding), model.ids)
    for number in range(layers):
        on_progress(number + 1, layers + 1, f"converting layer {number + 1} of {layers}")
        path = f"model.layers.{number}"
        x = x + model.attention(f"{path}.self_attn", model.normed(f"{path}.input_layernorm", x))
        x = x + model.feed_forward(f"{path}.mlp", model.normed(f"{path}.post_attention_layernorm", x))
    last = model.normed("model.norm", x)
    model.builder.name = "lm_head"
    return model.builder, _product(last, head)
