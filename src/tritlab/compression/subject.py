"""What every stage works on: the teacher, its wiring, the inputs, and the distance from its outputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.compression.distance import Distance
from tritlab.compression.running import handled, layers_of, outputs_of, rounded_filters
from tritlab.compression.samples import Samples, count, rows_of
from tritlab.compression.wiring import Site, Wiring, trace
from tritlab.quant.example import Example, map_tensors, tensors_in
from tritlab.quant.layers import QuantLayer
from tritlab.quant.modes import trains_channels_last

_HELD_OUT, _HELD_OUT_WORK = 0.1, 2e11
_LEAST_HELD_OUT, _LEAST_TEXTS = 32, 8
_USES, _BATCH = 512, (8, 64)  # a batch uses each weight this often, so that the weights' own passes cost little


@dataclass
class Subject:
    """The teacher's layers are `QuantLayer`s, without quantizers unless it was quantized already."""

    teacher: nn.Module
    wiring: Wiring
    distance: Distance
    samples: Samples
    held_out: Samples
    is_channels_last: bool

    @classmethod
    @torch.no_grad()
    def of(cls, teacher: nn.Module, samples: Samples) -> "Subject":
        wiring = trace(teacher, rows_of(samples.first, slice(2)))
        with handled(teacher):
            some = samples.split(1 if wiring.is_language else 32)[0].batches(8)
            distance = Distance.of([outputs_of(teacher, batch) for batch in some], wiring.are_scores)
        affordable = _HELD_OUT_WORK / (wiring.work * samples.mean_extent)
        least = _LEAST_TEXTS if wiring.is_language else _LEAST_HELD_OUT
        held_out, rest = samples.split(int(min(_HELD_OUT * len(samples), max(affordable, least))))
        is_last = _suits_channels_last(teacher, samples.first)
        return cls(teacher, wiring, distance, rest, held_out if len(held_out) else rest, is_last)

    @cached_property
    def layers(self) -> dict[str, QuantLayer]:
        return layers_of(self.teacher)

    @property
    def input_work(self) -> float:
        """What a forward pass on one input costs, in multiply-adds."""
        return self.wiring.work * self.samples.mean_extent

    @property
    def weight_count(self) -> int:
        """The weights that take part in sums."""
        return sum(site.size for site in self.wiring.sites.values() if not site.is_table)

    def fewest(self, inputs: int) -> float:
        """Return a minimum number of inputs, halved for a language model, whose passages each hold many examples."""
        return inputs / 2 if self.wiring.is_language else inputs

    @property
    def batch_size(self) -> int:
        macs = sum(site.macs for site in self.wiring.sites.values()) * self.samples.mean_extent
        least = 1 if self.wiring.is_language else _BATCH[0]  # there, each token is an example
        return int(np.clip(_USES * self.weight_count / max(macs, 1), least, _BATCH[1]))

    def laid_out(self, batch: Example) -> Example:
        """Return a batch in the faster memory layout, if the model can take that."""
        return _channels_last(batch) if self.is_channels_last else batch

    def batches(self, samples: Samples, size: float) -> list[Example]:
        """Return some of these samples, up to this many."""
        return [self.laid_out(batch) for batch in samples.split(int(size))[0].batches(self.batch_size)]

    def filters(self, site: Site) -> Tensor:
        """Return a layer's weights as the teacher's sums use them, as (groups, filters, inputs)."""
        return rounded_filters(self.layers[site.name]).reshape(site.product.groups, -1, site.fan_in)

    def has_offset(self, site: Site) -> bool:
        """Tell whether a bias or a norm's mean can shift each channel of a layer's output."""
        return site.calls == 1 and (site.norm is not None or "bias" in dict(self.layers[site.name].named_parameters()))

    @torch.no_grad()
    def held_out_distance(self, student: nn.Module) -> float:
        """Return a student's mean distance from the teacher on inputs that no stage has used."""
        batches = self.batches(self.held_out, len(self.held_out))
        with handled(self.teacher), handled(student):
            each = [self.distance(outputs_of(student, x), outputs_of(self.teacher, x)).item() for x in batches]
        return float(np.average(each, weights=[count(batch) for batch in batches]))


def _channels_last(batch: Example) -> Any:
    return map_tensors(lambda x: x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x, batch)


def _suits_channels_last(model: nn.Module, batch: Example) -> bool:
    """A model may `view` its maps, which that layout forbids."""
    tensors = list(tensors_in(batch))
    if all(x.dim() != 4 for x in tensors) or not trains_channels_last(model, tensors[0].device.type):
        return False
    try:
        with handled(model):
            outputs_of(model, _channels_last(rows_of(batch, slice(2))))
    except RuntimeError:
        return False
    return True
