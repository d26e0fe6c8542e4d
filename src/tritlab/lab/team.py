"""Where a run computes: its device, and under `torchrun` the other processes that share its batches."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, distributed, nn

from tritlab import memory, store
from tritlab.errors import Error, InputError, unknown

_DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class Team:
    """The processes of a run. The leader alone reads and writes the run's folder."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def by_leader(self, work: Callable[[], store.Contents | None]) -> store.Contents | None:
        """Do some work on the leader, and give every process its result or its error."""
        if self.size == 1:
            return work()
        try:
            found = work() if self.leads else None
        except Error as error:
            self._broadcast(json.dumps({"error": str(error)}).encode())
            raise
        message = {"found": [found.version, found.body] if found else None}
        said = json.loads(self._broadcast(json.dumps(message).encode()))
        if "error" in said:
            raise Error(said["error"])
        if not said["found"]:
            return None
        version, body = said["found"]
        tensors = self._broadcast(safetensors.numpy.save(found.tensors) if found else b"")
        return found or store.Contents(version, body, safetensors.numpy.load(tensors))

    def leader_finds(self, question: Callable[[], bool]) -> bool:
        """Give every process the leader's answer."""
        return self.by_leader(lambda: store.Contents(1, {}, {}) if question() else None) is not None

    def _broadcast(self, data: bytes) -> bytes:
        """Return the leader's bytes. torch's own way to send objects would unpickle what the network delivers."""
        (size,) = self.total(torch.tensor([len(data) if self.leads else 0], device=self.device))
        sent = np.frombuffer(data, np.uint8) if self.leads else np.zeros(int(size), np.uint8)
        buffer = torch.tensor(sent, device=self.device)
        distributed.broadcast(buffer, src=0)
        return buffer.cpu().numpy().tobytes()

    def total(self, values: Tensor) -> list[float]:
        """Return each value summed over the processes."""
        if self.size > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values.tolist()

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Return an array summed over the processes."""
        if self.size == 1:
            return values
        total = torch.tensor(values, device=self.device)
        distributed.all_reduce(total)
        return total.cpu().numpy()

    def wrap(self, model: nn.Module, may_skip_layers: bool) -> nn.Module:
        """Return the model that averages its gradients over the processes."""
        if self.size == 1:
            return model
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=may_skip_layers)

    def settle(self, model: nn.Module) -> None:
        """Copy the leader's buffers to every process, as each saw other batches, and check that the weights agree."""
        if self.size == 1:
            return
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)
        mine = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
        leaders = mine.clone()
        distributed.broadcast(leaders, src=0)
        if self.total((mine != leaders).sum()[None])[0]:
            raise Error("the processes' weights have drifted apart. Does the method draw random numbers of its own?")


@contextmanager
def assemble(device: str) -> Iterator[Team]:
    """Join the processes that `torchrun` started, if it did, each on its own device."""
    chosen = _device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.deterministic = True  # so that a resumed run repeats the unbroken one
    if chosen.type == "cpu":
        memory.keep_freed()
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(chosen)
        return
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield Team(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _device(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    if kind not in _DEVICES or not (number or "0").isdecimal():
        raise unknown("device", name, _DEVICES)
    # Under a driver that is too old, torch counts the cards that it cannot use.
    cards = torch.cuda.device_count() if kind in ("auto", "cuda") and torch.cuda.is_available() else 0
    counts = {"cuda": cards, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if kind == "auto":
        kind = next(each for each, count in counts.items() if count)
    if kind == "cpu":
        return torch.device(kind)
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= counts[kind]:
        raise InputError(
            f"there is no device {kind}:{index}: torch {torch.__version__} can use {counts[kind]} of that kind. "
            "Check the driver and torch's build, or pass --device cpu."
        )
    return torch.device(kind, index)
