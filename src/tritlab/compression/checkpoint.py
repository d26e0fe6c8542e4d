"""The rounded model, and how far distilling has taken it. docs/reference/file-format.md lists the parts."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tritlab import outputs, store
from tritlab.compression.distilling import Distiller
from tritlab.compression.subject import Subject
from tritlab.errors import InputError
from tritlab.outputs.kinds import COMPRESSION as _FILE
from tritlab.quant.example import tensors_in

KIND, VERSION = _FILE.name, 1

_ROUNDED, _DISTILLER = "rounded/", "distiller/"


class Checkpoint:
    """Saves and resumes a compression. Without a path, it only holds the layers' costs."""

    def __init__(self, path: Path | None, subject: Subject, settings: Mapping[str, Any]) -> None:
        self.costs: dict[str, float] = {}
        self._path, self._done = path, 0
        self._rounded: dict[str, np.ndarray] = {}
        self._distiller: dict[str, np.ndarray] = {}
        if path is None:
            return
        outputs.check([], (path, _FILE))
        self._origin = {
            "model": _digest(subject.teacher.state_dict().values()),
            "inputs": _digest(tensors_in(subject.samples.stacks)),
            **settings,
        }
        if path.exists() and path.stat().st_size:
            self._read(path)

    def _read(self, path: Path) -> None:
        contents = store.load(path, KIND, VERSION)
        with store.body_errors(path, KIND):
            origin, self._done = dict(contents.body["origin"]), int(contents.body["done"])
            self.costs = {str(name): float(cost) for name, cost in contents.body["costs"].items()}
            differences = [key for key, value in self._origin.items() if origin.get(key, value) != value]
        if differences:
            key = differences[0]
            told = {
                "model": "another model",
                "inputs": "other inputs, or the same in another order",
                "spare": "another tokenizer or other classes",
            }
            cause = told.get(key, f"{key}={origin[key]!r}")
            raise InputError(f"{path} was begun with {cause}. Go on as it began, or remove the file.")
        self._rounded, self._distiller = (_part(contents.tensors, prefix) for prefix in (_ROUNDED, _DISTILLER))

    def load_rounded(self, student: nn.Module) -> bool:
        """Give a fresh student its rounded state, if that was saved."""
        if self._rounded:
            with store.body_errors(self._path, KIND):
                student.load_state_dict(_tensors(self._rounded))
        return bool(self._rounded)

    def load_distiller(self, distiller: Distiller) -> None:
        """Give a fresh distiller its saved state, if there is one."""
        if self._distiller:
            with store.body_errors(self._path, KIND):
                distiller.restore(_tensors(self._distiller), self._done)
            self._distiller = {}

    def save_rounded(self, student: nn.Module, costs: dict[str, float]) -> None:
        self.costs = costs
        if self._path:
            self._rounded = _arrays(student.state_dict())
            self._write(self._path, 0, {})

    def save_distiller(self, distiller: Distiller) -> None:
        if self._path:
            self._write(self._path, distiller.done, _arrays(distiller.state()))

    def _write(self, path: Path, done: int, distiller: dict[str, np.ndarray]) -> None:
        parts = {_ROUNDED: self._rounded, _DISTILLER: distiller}
        tensors = {prefix + key: array for prefix, part in parts.items() for key, array in part.items()}
        store.save(path, KIND, VERSION, {"origin": self._origin, "costs": self.costs, "done": done}, tensors)


def _digest(values: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors_in(list(values)):
        digest.update(repr((tensor.shape, tensor.dtype)).encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _part(tensors: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): array for key, array in tensors.items() if key.startswith(prefix)}


def _arrays(state: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {key: tensor.detach().cpu().numpy() for key, tensor in state.items()}


def _tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
