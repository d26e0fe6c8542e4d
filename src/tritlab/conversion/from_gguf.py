"""A GGUF file of llama.cpp or bitnet.cpp. A key that it lacks has llama.cpp's default."""

import math
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tritlab import disk
from tritlab.conversion import tables, vocabulary
from tritlab.conversion.checkpoint import Checkpoint, Linear, Settings, positive, refusal, rotary_frequencies
from tritlab.conversion.trits import Trits
from tritlab.errors import FileError, InputError, require
from tritlab.ir.language import Language
from tritlab.ir.ops import Table

#: The last two are bitnet.cpp's, for BitNet b1.58 2B.
_ACTIVATIONS = {"llama": "silu", "bitnet": "silu", "bitnet-b1.58": "relu2", "bitnet-25": "relu2"}
_NAMES = {
    "model.norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}
#: Settings that are known at these values, or at any if that is None.
_NEUTRAL = {
    "vocab_size": None,
    "rope.scaling.original_context_length": None,
    "rope.scaling.finetuned": None,
    "rope.scaling.attn_factor": 1,
    "attention.causal": True,
    "expert_count": 0,
    "expert_used_count": 0,
}
_FLOATS = ("F32", "F16", "BF16")
_I2_S, _I2_S_BLOCK = 36, 128
_BITNET_2B = (30, 2560, 6912)


class _Stored(NamedTuple):
    offset: int
    kind: int
    shape: tuple[int, ...]


class GgufCheckpoint(Checkpoint):
    """The library reads the header. Tensors are read and not mapped, so that those already converted take no memory."""

    def __init__(self, path: Path, activation: str | None) -> None:
        self._gguf = require("gguf", "gguf")
        self._path = path
        self._keys, self._tensors = _header(path)
        super().__init__(str(path), self._tensors)
        self._architecture = str(self._keys.get("general.architecture"))
        if self._architecture not in _ACTIVATIONS:
            raise refusal(self.source, f"the architecture {self._architecture!r}", _ACTIVATIONS)
        if self._keys.get("split.count", 1) > 1:
            raise InputError(f"{path} is one of several parts. Join them with llama-gguf-split --merge.")
        self.settings = settings = self._settings(activation or _ACTIVATIONS[self._architecture])
        sizes = settings.layers, settings.hidden, settings.inner
        if not activation and self._architecture == "bitnet" and sizes == _BITNET_2B:
            warnings.warn(
                f"{path} has the shape of BitNet b1.58 2B, which was trained with squared ReLU, but its architecture "
                "'bitnet' means SiLU. If it is that model, pass --activation relu2.",
                stacklevel=2,
            )

    def _settings(self, activation: str) -> Settings:
        prefix = f"{self._architecture}."
        given = {
            key.removeprefix(prefix): value for key, value in self._keys.items() if key.startswith((prefix, "prism."))
        }

        def take(key: str, default: Any = None, kind: type = int) -> Any:
            value = given.pop(key, default)
            if isinstance(value, list) and len(set(value)) > 1:
                raise refusal(self.source, f"a {prefix}{key} that differs between layers")
            return positive(self.source, prefix + key, value[0] if isinstance(value, list) and value else value, kind)

        hidden, heads = take("embedding_length"), take("attention.head_count")
        width = take("attention.key_length", hidden // heads)
        for key, default in ("attention.value_length", hidden // heads), ("rope.dimension_count", width):
            if take(key, default) != width:
                raise refusal(self.source, f"a {prefix}{key} other than a key's {width} channels")
        scaling = given.pop("rope.scaling.type", "linear")
        if scaling not in ("none", "linear"):
            raise refusal(self.source, f"the rotary scaling {scaling!r}", ["none", "linear", "rope_freqs"])
        older_factor = given.pop("rope.scale_linear", 0)
        given["rope.scaling.factor"] = given.get("rope.scaling.factor", older_factor) or 1.0  # 0 means no scaling
        factor = take("rope.scaling.factor", kind=float)
        frequencies = rotary_frequencies(take("rope.freq_base", 1e4, float), min(width, 2**16))
        if scaling != "none":
            frequencies = frequencies / factor
        if "rope_freqs.weight" in self._tensors and self._architecture != "bitnet":
            frequencies = frequencies / self._vector("rope_freqs.weight", len(frequencies))
        embedding = self._tensors.get("token_embd.weight")
        settings = Settings(
            layers=take("block_count"),
            hidden=hidden,
            inner=take("feed_forward_length"),
            heads=heads,
            key_heads=take("attention.head_count_kv", heads),
            head_width=width,
            vocabulary=embedding.shape[0] if embedding and embedding.shape else 1,
            context=take("context_length"),
            eps=take("attention.layer_norm_rms_epsilon", kind=float),
            activation=activation,
            frequencies=frequencies,
            has_inner_norms=self._architecture != "llama",
        )
        for key, value in given.items():
            if key not in _NEUTRAL or _NEUTRAL[key] not in (None, value):
                raise refusal(self.source, f"the setting {key} = {value!r:.60}")
        return settings

    def _type_of(self, name: str, *shapes: tuple[int, ...]) -> str:
        stored = self._tensors.get(name)
        self.check_shape(name, stored and stored.shape, *shapes)
        assert stored
        names = {each.value: each.name for each in self._gguf.GGMLQuantizationType} | {_I2_S: "I2_S"}
        return str(names.get(stored.kind, stored.kind))

    def _bytes(self, name: str, start: int, count: int) -> np.ndarray:
        first = self._tensors[name].offset + start
        with disk.file_errors("read", self._path):
            if first + count > self._path.stat().st_size:
                raise FileError(f"{self.source} is cut short: it ends before {name} does.")
            return np.fromfile(self._path, np.uint8, count, offset=first)

    def _blocks(self, name: str, rows: tuple[int, int] | None = None) -> np.ndarray:
        """Return the bytes of a tensor or of some rows, as (rows, blocks, bytes)."""
        _, kind, shape = self._tensors[name]
        block, size = self._gguf.GGML_QUANT_SIZES[kind]
        first, end = rows or (0, math.prod(shape[:-1]))
        if shape[-1] % block:
            raise FileError(
                f"{name} in {self.source} has rows of {shape[-1]}, which its blocks of {block} do not fill."
            )
        row = shape[-1] // block * size
        return self._bytes(name, first * row, (end - first) * row).reshape(end - first, -1, size)

    @np.errstate(all="ignore")
    def _floats(self, name: str, blocks: np.ndarray) -> np.ndarray:
        kind = self._gguf.GGMLQuantizationType(self._tensors[name].kind)
        return np.asarray(self._gguf.dequantize(blocks.reshape(len(blocks), -1), kind))

    def _vector(self, name: str, size: int) -> np.ndarray:
        if (kind := self._type_of(name, (size,))) not in _FLOATS:
            raise refusal(self.source, f"the type {kind} of {name}", _FLOATS)
        values = self._floats(name, self._blocks(name))[0]
        tables.check_finite(f"{name} in {self.source}", values)
        return values

    def gains(self, module: str, width: int) -> np.ndarray:
        return self._vector(f"{_stem(module)}.weight", width)

    def _trits(self, name: str, shape: tuple[int, int]) -> Trits:
        kind, size = self._type_of(name, shape), math.prod(shape)
        if kind == "I2_S" and size % _I2_S_BLOCK == 0:
            # Byte j of 32 holds the weights j, j + 32, j + 64 and j + 96, plus 1, from its highest bits down.
            data = self._bytes(name, 0, size // 4 + 4)
            ranks = data[:-4].reshape(-1, 1, 32) >> np.array([[6], [4], [2], [0]], np.uint8) & 3
            return Trits.with_scale(name, ranks.view(np.int8).reshape(shape) - 1, data[-4:].view("<f4"))
        if kind in ("TQ1_0", "TQ2_0"):
            blocks = self._blocks(name)
            scales = blocks[:, :, -2:].view("<f2")[:, :, 0].astype(np.float32)
            blocks[:, :, -2:] = np.ones(1, "<f2").view(np.uint8)
            return Trits.in_blocks(name, self._floats(name, blocks).astype(np.int8), scales)
        if kind in _FLOATS or kind in tables.GGUF_TYPES:
            return Trits.of_floats(f"{name} ({kind})", self._floats(name, self._blocks(name)))
        raise refusal(self.source, f"the type {kind} of {name}", ["TQ1_0", "TQ2_0", "I2_S", *_FLOATS])

    def linear(self, module: str, outputs: int, inputs: int) -> Linear:
        stem = _stem(module)
        trits = self._trits(f"{stem}.weight", (outputs, inputs))
        if f"{stem}.scale" in self._tensors:
            trits = replace(trits, scales=trits.scales * self._vector(f"{stem}.scale", 1))
        bias = self._vector(f"{stem}.bias", outputs) if f"{stem}.bias" in self._tensors else None
        if self._architecture == "llama" and module.endswith(("q_proj", "k_proj")):
            # Here the channels that turn together are neighbours. A program has them half a head apart.
            order = np.arange(outputs).reshape(-1, self.settings.head_width // 2, 2).swapaxes(1, 2).ravel()
            return Linear(trits.rows(order), None if bias is None else bias[order])
        return Linear(trits, bias)

    def _table(self, name: str) -> Table:
        shape = self.settings.vocabulary, self.settings.hidden
        kind = self._type_of(name, shape)
        if kind not in _FLOATS and kind not in tables.GGUF_TYPES:
            raise refusal(self.source, f"the type {kind} of {name}", [*_FLOATS, *tables.GGUF_TYPES])

        def part(*rows: Any) -> Table:
            blocks = self._blocks(name, rows)
            if kind in _FLOATS:
                return tables.of_floats(name, self._floats(name, blocks))
            return tables.of_blocks(name, blocks, tables.GGUF_TYPES[kind], lambda data: self._floats(name, data))

        return tables.by_rows(shape, part)

    def tables(self) -> tuple[Table, Linear]:
        embedding, last = self._table("token_embd.weight"), self._tensors.get("output.weight")
        if last and last.kind == _I2_S:
            return embedding, Linear(self._trits("output.weight", embedding.shape))
        return embedding, Linear(self._table("output.weight") if last else embedding)

    def wording(self) -> tuple[str | None, Language]:
        return vocabulary.wording_of(self.source, self._keys)


def _stem(module: str) -> str:
    if found := re.fullmatch(r"model\.layers\.(\d+)\.(?:\w+\.)?(\w+)", module):
        return f"blk.{found[1]}.{_NAMES.get(found[2], found[2])}"
    return _NAMES[module]


def _header(path: Path) -> tuple[dict[str, Any], dict[str, _Stored]]:
    gguf: Any = require("gguf", "gguf")
    tensors = {}

    class Reader(gguf.GGUFReader):
        def _build_tensors(self, start: int, entries: list[Any]) -> None:
            """The library's own method refuses the type I2_S."""
            for entry in entries:
                *_, sides, kind, offset = entry.parts
                tensors[entry.name] = _Stored(int(start) + int(offset[0]), int(kind[0]), tuple(sides.tolist()[::-1]))

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            """A slice of a `memmap` is slow to make, and one past the end would be empty."""
            return np.frombuffer(self.data, np.dtype(dtype).newbyteorder("<"), int(count), int(offset))

    with disk.file_errors("read", path), path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise FileError(f"{path} is no GGUF file. Give one, or a folder that transformers saved.")
    try:
        return {key: _contents(field) for key, field in Reader(path).fields.items()}, tensors
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} is damaged, cut short, or big-endian ({error}).") from error


def _contents(field: Any) -> Any:
    try:
        return field.contents()
    except UnicodeError:  # some vocabularies hold parts of characters
        return [field.parts[place].tobytes().decode(errors="replace") for place in field.data]
