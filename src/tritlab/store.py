"""The versioned container that every stored format uses.

A container is a safetensors file with one metadata key, `tritlab`. It holds JSON: the `kind` of file, that kind's
format `version`, a `body`, and a SHA-256 over all of those and every tensor. Nothing is ever unpickled.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tritlab import mapping
from tritlab.disk import StrPath, file_errors, write_atomic
from tritlab.errors import FileError

#: The kind and version of a plain `state_dict`, which any reader of safetensors loads.
STATE_DICT, _STATE_DICT_VERSION = "state_dict", 1

_KEY = "tritlab"
_MAX_DEPTH = 32  # of the JSON
_MAX_HEADER_BYTES = 10**8  # safetensors' own limit
_LEAST_MAPPED_FILE, _HASHED_AT_ONCE = 2**24, 2**24  # bytes


@dataclass(frozen=True)
class Contents:
    """What a container holds."""

    version: int
    body: dict[str, Any]
    tensors: dict[str, np.ndarray]


def check_version(source: object, version: object, newest: int) -> None:
    """Refuse a format version that is missing, or that this release cannot read."""
    if type(version) is not int or version < 1:
        raise FileError(f"{source} has no format version: `version` must be a number such as 1, not {version!r:.40}.")
    if version > newest:
        raise FileError(
            f"{source} is in format version {version}, newer than this tritlab reads ({newest}). Upgrade tritlab."
        )


def check_depth(source: object, value: Any) -> None:
    """Refuse lists and tables that nest so deeply that walking them could exhaust the stack."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        parts = (part.values() if isinstance(part, dict) else part for part in level)
        level = [inner for part in parts for inner in part if isinstance(inner, dict | list)]
    if level:
        raise FileError(f"{source} nests more than {_MAX_DEPTH} levels deep, which is past the limit.")


def dumps(kind: str, version: int, body: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of a container. `body` is anything that JSON can hold."""
    # safetensors writes an array's memory as it lies, which scrambles a transposed one.
    dense = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    # The round trip gives the hash what a reader will see: integer keys, for one, come back as text.
    header = json.loads(json.dumps({"kind": kind, "version": version, "body": body}))
    header["sha256"] = _digest(header, dense)
    return safetensors.numpy.save(dense, metadata={_KEY: json.dumps(header, separators=(",", ":"))})


def save(path: StrPath, kind: str, version: int, body: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
    """Write a container atomically."""
    write_atomic(path, dumps(kind, version, body, tensors))


def load(path: StrPath, kind: str, newest: int) -> Contents:
    """Read a container of this `kind`, in any format version up to `newest`."""
    with opened(path, kind, newest, maps=lambda _: False) as contents:
        return contents


@contextmanager
def opened(path: StrPath, kind: str, newest: int, maps: Callable[[Any], bool]) -> Iterator[Contents]:
    """Read a container, and map it if it is large and `maps` says so of its body.

    A mapped one's checksum is worked out during the block. If it is wrong, that error takes the place of the block's.
    """
    with file_errors("read", path), open(path, "rb") as file:
        start = file.read(4096)
    try:
        with safetensors.safe_open(path, framework="numpy") as container:
            header, names = _header(path, container.metadata(), kind, newest), container.keys()
            is_large = isinstance(header.get("body"), dict) and os.path.getsize(path) >= _LEAST_MAPPED_FILE
            is_mapped = is_large and maps(header["body"])
            if is_mapped:
                tensors = mapping.tensors_of(path, raw_header(path))
            else:
                tensors = {name: container.get_tensor(name) for name in names}
    except (
        safetensors.SafetensorError,
        OSError,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        if _KEY.encode() in start:
            raise FileError(f"{path} is damaged or cut short ({error}).") from error
        raise FileError(f"{path} is not a tritlab {kind}, or is damaged or cut short at its start.") from error

    def verify() -> None:
        if header.pop("sha256", None) != _digest(header, tensors) or not isinstance(header.get("body"), dict):
            raise FileError(f"{path} is damaged: its contents do not match their checksum.")

    if not is_mapped:
        verify()
        yield Contents(header["version"], header["body"], tensors)
        return
    with ThreadPoolExecutor(1) as pool:
        verified = pool.submit(verify)
        try:
            yield Contents(header["version"], header["body"], tensors)
        finally:
            verified.result()
    for tensor in tensors.values():
        mapping.drop(tensor)


def raw_header(path: StrPath) -> dict[str, Any]:
    """Return the JSON that a safetensors file begins with. Any other file gives an empty one."""
    with file_errors("read", path), open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        try:
            return {**json.loads(file.read(size))} if size <= _MAX_HEADER_BYTES else {}
        except (ValueError, TypeError, RecursionError):
            return {}


def kind_of(path: StrPath) -> object:
    """Return the kind that a file says it is, or None."""
    return _mark(path).get("kind")


def as_state_dict(data: bytes) -> bytes:
    """Return the bytes of a safetensors file with the kind and version of a `state_dict` in its metadata."""
    size = int.from_bytes(data[:8], "little")
    # safetensors would write two keys in a random order. Hugging Face's loaders refuse metadata without a `format`.
    metadata = {"format": "pt", _KEY: json.dumps({"kind": STATE_DICT, "version": _STATE_DICT_VERSION})}
    header = json.dumps({"__metadata__": metadata, **json.loads(data[8 : 8 + size])}).encode()
    header += b" " * (-len(header) % 8)  # which keeps the tensors aligned
    return len(header).to_bytes(8, "little") + header + data[8 + size :]


def read_state_dict(path: StrPath) -> bytes:
    """Return the bytes of a `state_dict`'s file. Another tool may have written it, so it needs no version."""
    if mark := _mark(path):
        if mark.get("kind") != STATE_DICT:
            raise FileError(f"{path} holds a {mark.get('kind')!s:.80}, not a {STATE_DICT}.")
        check_version(path, mark.get("version"), _STATE_DICT_VERSION)
    with file_errors("read", path):
        return Path(path).read_bytes()


def _mark(path: StrPath) -> dict[str, Any]:
    try:
        return {**json.loads(raw_header(path)["__metadata__"][_KEY])}
    except (KeyError, ValueError, TypeError, RecursionError):
        return {}


@contextmanager
def body_errors(source: object, kind: str) -> Iterator[None]:
    """Turn errors in rebuilding a container's object into a `FileError`. A right checksum does not make it valid."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise FileError(f"{source} is not a valid {kind}: it is malformed ({cause:.200}).") from error


def _header(path: StrPath, metadata: Mapping[str, str] | None, kind: str, newest: int) -> dict[str, Any]:
    if not metadata or _KEY not in metadata:
        raise FileError(f"{path} is a safetensors file, but not a tritlab {kind}.")
    header: dict[str, Any] = json.loads(metadata[_KEY])
    check_depth(path, header)
    if header.get("kind") != kind:
        raise FileError(f"{path} holds a {header.get('kind')!s:.80}, not a {kind}.")
    check_version(path, header.get("version"), newest)
    return header


def _digest(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.str, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True, separators=(",", ":")).encode())
    for name in names:
        data = tensors[name].reshape(-1).view(np.uint8)
        for start in range(0, len(data), _HASHED_AT_ONCE):
            part = data[start : start + _HASHED_AT_ONCE]
            digest.update(part.data)
            mapping.drop(part)
    return digest.hexdigest()
