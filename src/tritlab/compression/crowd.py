"""The inputs that a layer is fitted on, as passes of the teacher and the student that wait at that layer.

Early layers see many positions in each input, and their feature maps are large. Late ones see few, and would overfit a
small sample. So more batches are added from layer to layer, as far as time and memory allow.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tritlab import memory
from tritlab.compression.lockstep import Pass
from tritlab.compression.moments import places_wanted
from tritlab.compression.probing import probe
from tritlab.compression.running import layers_of, rounded_filters, rounded_input
from tritlab.compression.samples import extent
from tritlab.compression.subject import Subject
from tritlab.compression.variation import varied
from tritlab.compression.wiring import Site
from tritlab.errors import InputError
from tritlab.quant.example import Example
from tritlab.quant.layers import QuantLayer
from tritlab.quant.scaling import with_bias

_WORK, _BYTES = 2.5e12, 2.5e9
_LEAST_INPUTS, _AMPLE_INPUTS, _MOST_PASSES, _MOST_REPEATS = 96, 1000, 320, 8
_MAPS_HELD = 3  # by a pass that waits: a layer's input, a shortcut, and what the caller still holds
_SURPLUS = 1.5  # of places, since those of one input are alike
_TRIM_EVERY = 32  # passes
_CHECKS = 8  # one batch in this many is held out, to validate what is fitted on the others


@dataclass
class Member:
    """One batch, with the teacher's pass and the student's. A check is a batch that is held out of the fit."""

    taught: Pass
    ours: Pass
    stakes: dict[str, Tensor]  # of the places of each layer to come
    extent: int
    is_check: bool


class Crowd:
    """Advances all batches through the layers together."""

    def __init__(self, subject: Subject, student: nn.Module, random: torch.Generator) -> None:
        self.fitted: set[str] = set()
        self._subject, self._student, self._random, self._sites = subject, student, random, subject.wiring.sites
        self._layers = layers_of(student)
        self._members: list[Member] = []
        self._batches = _batches(subject)
        self._shortcuts = {site.shortcut[0] for site in self._sites.values() if site.shortcut}
        self._filters: dict[QuantLayer, Tensor] = {}
        self._advances = itertools.count(1)

    def close(self) -> None:
        for member in self._members:
            member.taught.close()
            member.ours.close()

    def waiting_at(self, site: Site, on_growth: Callable[[], None]) -> list[Member]:
        """Return the members at the first call of a layer. All layers before it must be `fitted`."""
        for member in self._members:
            self._advance(member)
        wanted = self._inputs_wanted(site) * self._subject.samples.mean_extent
        while sum(member.extent for member in self._members) < wanted and (drawn := next(self._batches, None)):
            self._advance(self._join(*drawn))
            on_growth()
        return [each for each in self._members if each.taught.request and each.taught.request.name == site.name]

    def _inputs_wanted(self, site: Site) -> float:
        subject, size = self._subject, self._subject.samples.mean_extent
        wanted = 0.0
        if not site.is_table:
            places = site.outputs / site.calls * size / site.shape[0]
            wanted = _SURPLUS * places_wanted(site) / places
        largest = max(each.inputs / each.calls for name, each in self._sites.items() if name not in self.fitted)
        room = _BYTES / (4 * size * (1 + 2 * _MAPS_HELD * largest))
        return min(max(min(wanted, _affordable(subject)), subject.fewest(_LEAST_INPUTS)), room)

    def _join(self, batch: Example, is_check: bool) -> Member:
        subject = self._subject
        calls = probe(subject.teacher, batch, subject.distance, self._random, skipped=self.fitted)
        if strangers := {call.name for call in calls} - self._sites.keys():
            raise InputError(f"the model calls {min(strangers)} on some inputs only, as no program can.")
        stakes = {call.name: call.stakes(self._sites[call.name].shape) for call in reversed(calls)}
        del calls
        copies = subject.wiring.changes_inputs
        taught = Pass(subject.teacher, batch, self._shortcuts, copies)
        ours = Pass(self._student, batch, self._shortcuts, copies)
        self._members.append(Member(taught, ours, stakes, extent(batch), is_check))
        return self._members[-1]

    def _advance(self, member: Member) -> None:
        for each, layers in (member.taught, self._subject.layers), (member.ours, self._layers):
            while each.request and each.request.name in self.fitted:
                member.stakes.pop(each.request.name, None)
                self._answer(each, layers[each.request.name], self._sites[each.request.name])
        if next(self._advances) % _TRIM_EVERY == 0:
            memory.release_freed()

    def _answer(self, waiting: Pass, layer: QuantLayer, site: Site) -> None:
        asked = waiting.request
        assert asked
        if layer not in self._filters or site.calls > 1:
            self._filters[layer] = (
                rounded_filters(layer, asked.weight) if layer.weight_quantizer else layer.weight_filters(asked.weight)
            )
        x, filters = rounded_input(layer.input_quantizer, layer.equalized(asked.x)), self._filters[layer]
        y = with_bias(asked.product.sums(x, asked.product.rows_of(filters)), asked.bias, filters)
        del x, asked
        if site.shortcut:
            waiting.kept.pop(site.shortcut[0], None)
        waiting.answer(y)


def _affordable(subject: Subject) -> float:
    """Return how many inputs there is time for. Wide layers overfit a few hundred, so it may take twice as long."""
    usual = _WORK / subject.input_work
    return usual if subject.wiring.is_language else max(usual, min(2 * usual, _AMPLE_INPUTS))


def _batches(subject: Subject) -> Iterator[tuple[Example, bool]]:
    """Yield the inputs in a random order, then augmented copies. Each comes with whether it is held out as a check."""
    samples, random = subject.samples, np.random.default_rng(0)
    most = min(_affordable(subject), _MOST_REPEATS * len(samples))
    size = int(np.clip(most / _MOST_PASSES, subject.batch_size, 4 * subject.batch_size))
    parts = samples.parts(min(size, max(len(samples) // _CHECKS, 1)))
    turns = itertools.product(range(_MOST_REPEATS), enumerate(random.permutation(len(parts))))
    for repeat, (turn, place) in itertools.islice(turns, _MOST_PASSES):
        batch = samples.batch(parts[place])
        other = varied(batch, subject.wiring.vocabulary, random) if repeat else batch
        if repeat and other is batch:
            return
        yield subject.laid_out(other), turn % _CHECKS == _CHECKS - 1
