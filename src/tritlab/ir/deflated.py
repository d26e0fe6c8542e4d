"""A small program's file, under zlib. Its graph and thresholds would otherwise outweigh its weights."""

import json
import zlib

import numpy as np
import safetensors
import safetensors.numpy

from tritlab import store
from tritlab.ir.types import InvalidGraphError, check

#: Bytes. A larger program is nearly all weights, which zlib cannot shorten.
LARGEST = 2**20

_KEY, _BODY = "deflated", "body"
_OUTER_HEADER = 400  # bytes, at most


def deflate(contents: store.Contents) -> store.Contents:
    """Return contents whose one tensor holds the given body and tensors."""
    body = np.frombuffer(json.dumps(contents.body, separators=(",", ":")).encode(), np.uint8)
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in contents.tensors.items()}
    data = zlib.compress(safetensors.numpy.save(tensors | {_BODY: body}), 9)
    return store.Contents(contents.version, {_KEY: True}, {_KEY: np.frombuffer(data, np.uint8)})


def least_saving(header: bytes) -> int:
    """Return the bytes that deflating saves on a file with this header, whatever values its tensors hold."""
    # The text shares its Huffman codes with the tensors beside it, so it gets twice the room that it takes alone.
    return max(len(header) - 2 * len(zlib.compress(header, 9)) - _OUTER_HEADER, 0)


def decompressed(data: bytes, limit: int, part: str) -> bytes:
    """Return what zlib made into a `part` of a program, which may have up to `limit` bytes."""
    unpacker = zlib.decompressobj()
    try:
        plain = unpacker.decompress(data, limit)
    except zlib.error as error:
        raise InvalidGraphError(f"its {part} is malformed") from error
    check(unpacker.eof, f"its {part} is cut short, or past the limit")
    return plain


def inflate(contents: store.Contents, source: str) -> store.Contents:
    """Return what `deflate` was given. Any other contents stay as they are."""
    if _KEY not in contents.body:
        return contents
    data = decompressed(contents.tensors[_KEY].tobytes(), 2 * LARGEST, "deflated part")
    try:
        tensors = safetensors.numpy.load(data)
    except safetensors.SafetensorError as error:
        raise InvalidGraphError("its deflated part is malformed") from error
    body = dict(json.loads(tensors.pop(_BODY).tobytes()))
    store.check_depth(source, body)
    return store.Contents(contents.version, body, tensors)
