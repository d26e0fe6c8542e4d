"""A folder that transformers saved, with packed trits, latent weights or unpacked ternary floats."""

import json
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from tritlab import disk, store
from tritlab.conversion import config, tables
from tritlab.conversion.checkpoint import Checkpoint, Linear, Norm, refusal
from tritlab.conversion.trits import Trits
from tritlab.errors import FileError
from tritlab.ir.language import Language, language_of
from tritlab.ir.ops import Table

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1", "I8": "i1"}
_LEAST_MEAN = 1e-5  # of the latent weights' magnitudes


class _Stored(NamedTuple):
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


class TransformersCheckpoint(Checkpoint):
    """Tensors are read and not mapped, so that those already converted take no memory."""

    def __init__(self, source: str, folder: Path, activation: str | None) -> None:
        self._folder = folder
        self._config = config.completed(source, self._json("config.json"))
        self.settings = config.settings_of(source, self._config, activation)
        self._quantization = config.quantization_of(source, self._config)
        self._tensors = {name: each for path in self._shards(source) for name, each in _tensors_in(path).items()}
        super().__init__(source, (name for name in self._tensors if not name.endswith("rotary_emb.inv_freq")))

    def _text(self, name: str) -> str | None:
        path = self._folder / name
        try:
            with disk.file_errors("read", path):
                return path.read_text("utf-8-sig") if path.is_file() else None
        except UnicodeError as error:
            raise FileError(f"{path} is not in UTF-8 ({error}).") from error

    def _json(self, name: str) -> dict[str, Any] | None:
        text = self._text(name)
        try:
            return None if text is None else {**json.loads(text)}
        except (ValueError, TypeError, RecursionError) as error:
            raise FileError(f"{self._folder / name} is no table in JSON ({error}).") from error

    def _shards(self, source: str) -> list[Path]:
        if (self._folder / "model.safetensors").exists():
            return [self._folder / "model.safetensors"]
        places = (self._json("model.safetensors.index.json") or {}).get("weight_map")
        if not isinstance(places, dict):
            raise FileError(f"{source} has no model.safetensors, nor an index of shards. Pickled weights are not read.")
        return [self._folder / name for name in sorted({Path(str(name)).name for name in places.values()})]

    def _read(self, name: str, *shapes: tuple[int, ...], rows: tuple[int, int] | None = None) -> np.ndarray:
        """Return a tensor or some of its rows, as float32 unless it holds bytes."""
        stored = self._tensors.get(name)
        self.check_shape(name, stored and stored.shape, *shapes)
        assert stored
        if stored.dtype not in _TYPES:
            raise refusal(self.source, f"the type {stored.dtype} of {name}", _TYPES)
        dtype = np.dtype(_TYPES[stored.dtype])
        shape, offset = stored.shape, stored.offset
        if rows:
            shape = (rows[1] - rows[0], *stored.shape[1:])
            offset += rows[0] * stored.shape[1] * dtype.itemsize
        with disk.file_errors("read", stored.path):
            array = np.fromfile(stored.path, dtype, math.prod(shape), offset=offset).reshape(shape)
        if stored.dtype == "BF16":
            return (array.astype(np.uint32) << 16).view(np.float32)
        return array if stored.dtype == "U8" else array.astype(np.float32, copy=False)

    def _vector(self, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
        values = self._read(name, *shapes).astype(np.float32).ravel()
        tables.check_finite(f"{name} in {self.source}", values)
        return values

    def gains(self, module: str, width: int) -> np.ndarray:
        return self._vector(f"{module}.weight", (width,))

    def _table(self, name: str, shape: tuple[int, int]) -> Table:
        return tables.by_rows(shape, lambda *rows: tables.of_floats(name, self._read(name, shape, rows=rows)))

    def linear(self, module: str, outputs: int, inputs: int) -> Linear:
        how, name = self._quantization, f"{module}.weight"
        is_biased = self._config["attention_bias" if ".self_attn." in module else "mlp_bias"] and module != "lm_head"
        bias = self._vector(f"{module}.bias", (outputs,)) if is_biased else None
        if how is None:
            if f"{module}.weight_scale" in self._tensors:
                raise FileError(
                    f"{self.source} has packed weights, but no quantization_config to say how they are scaled."
                )
            return Linear(Trits.of_floats(name, self._read(name, (outputs, inputs))), bias)
        if how.leaves_in_float(module) and f"{module}.weight_scale" not in self._tensors:
            return Linear(self._table(name, (outputs, inputs)), bias)
        norm = Norm(self.gains(f"{module}.rms_norm", inputs), how.rms_norm_eps) if how.use_rms_norm else None
        if how.quantization_mode == "online":
            latent = self._vector(name, (outputs, inputs)).reshape(outputs, inputs)
            mean = max(float(np.abs(latent).mean(dtype=np.float64)), _LEAST_MEAN)
            trits = np.rint(latent * (1 / mean)).clip(-1, 1).astype(np.int8)
            return Linear(Trits.with_scale(name, trits, mean), bias, norm)
        scale = self._vector(f"{module}.weight_scale", (1,), (), (outputs,))
        if how.linear_class == "bitlinear":
            with np.errstate(divide="ignore"):
                scale = 1 / scale
        elif bias is not None:
            bias = bias * scale  # this class scales after it has added its bias
        return Linear(Trits.with_scale(name, self._trits(name, outputs, inputs), scale), bias, norm)

    def _trits(self, name: str, outputs: int, inputs: int) -> np.ndarray:
        """Bits 2i and 2i + 1 of the packed rows hold the i-th quarter of the rows, plus 1."""
        stored = self._read(name, (-(-outputs // 4), inputs), (outputs, inputs))
        if len(stored) == outputs and np.isin(stored, (-1, 0, 1)).all():
            return stored.astype(np.int8)
        if len(stored) == outputs or (stored.dtype != np.uint8 and not np.isin(stored, np.arange(256)).all()):
            raise FileError(f"{name} in {self.source} holds no trits, packed or not, as an offline model must.")
        packed = stored.astype(np.uint8, copy=False)
        return np.concatenate([packed >> shift & 3 for shift in (0, 2, 4, 6)])[:outputs].view(np.int8) - 1

    def tables(self) -> tuple[Table, Linear]:
        shape = self.settings.vocabulary, self.settings.hidden
        first, last = "model.embed_tokens.weight", "lm_head.weight"
        if "lm_head.weight_scale" in self._tensors:
            return self._table(first, shape), self.linear("lm_head", *shape)
        if not self._config["tie_word_embeddings"]:
            return self._table(first, shape), Linear(self._table(last, shape))
        if last not in self._tensors or first not in self._tensors:
            table = self._table(last if last in self._tensors else first, shape)
            return table, Linear(table)
        embedding, head = self._table(first, shape), self._table(last, shape)
        # transformers does not tie two stored tables that differ.
        is_same = np.array_equal(embedding.codes, head.codes) and np.array_equal(embedding.factors, head.factors)
        return embedding, Linear(embedding if is_same else head)

    def wording(self) -> tuple[str | None, Language]:
        definition, options = self._text("tokenizer.json"), self._json("tokenizer_config.json") or {}
        if definition is None and (self._folder / "tokenizer.model").exists():
            warnings.warn(
                f"{self.source} has no tokenizer.json, so its program takes only ids. To write that file, load the "
                "tokenizer in transformers and save it again.",
                stacklevel=2,
            )
        if template := self._text("chat_template.jinja"):
            options["chat_template"] = template
        options = (self._json("special_tokens_map.json") or {}) | options
        added = (self._json("tokenizer.json") or {}).get("added_tokens", [])
        ids = {each.get("content"): each.get("id") for each in added if isinstance(each, dict)}
        ends = [each.get("eos_token_id") for each in (self._json("generation_config.json") or {}, self._config)]
        return definition, language_of(options, ends, ids.get)


def _tensors_in(path: Path) -> dict[str, _Stored]:
    with disk.file_errors("read", path), path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
    try:
        with safetensors.safe_open(path, framework="numpy") as container:  # which validates the header
            names, header = container.keys(), store.raw_header(path)
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is damaged or cut short ({error}).") from error
    return {
        n: _Stored(path, start + header[n]["data_offsets"][0], header[n]["dtype"], tuple(header[n]["shape"]))
        for n in names
    }
