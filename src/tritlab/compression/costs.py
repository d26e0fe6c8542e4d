"""What each layer adds to the distance at each precision, if it alone is quantized.

A layer is rounded on trial, and the change of its output is projected on the gradients of `Distance.probe`, on inputs
that the rounding has not seen. That is exact to second order, and measures all layers in one pass. The weights are
measured so at one precision, and the others follow from the rounding's own errors on a sample of the filters.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tritlab.compression import equalizing, precisions
from tritlab.compression.probing import Probed, probe
from tritlab.compression.rounding import Surgeon, Trial, nearest, plain_scales
from tritlab.compression.running import by_channel, rounded_input
from tritlab.compression.samples import count
from tritlab.compression.statistics import Statistics, gather
from tritlab.compression.subject import Subject
from tritlab.compression.wiring import Site
from tritlab.progress import OnProgress
from tritlab.quant.layers import input_gains
from tritlab.quant.levels import grid
from tritlab.quant.quantizer import Quantizer

_WORK, _LEAST_INPUTS, _MOST_INPUTS = 2e11, 24, 2048  # the budget of each of the two passes
_FILTERS = 48  # the sample of filters that is rounded at every precision
_STRETCH = 1.1
_WORTH_GAINS = 0.95  # gains cost space and time, so they must cut the error to this share


@dataclass
class Costs:
    """One layer's costs by the names of levels, and what it was measured with."""

    weights: dict[str, float] = field(default_factory=dict)
    activations: dict[str, float] = field(default_factory=dict)
    quantizers: dict[str, Quantizer] = field(default_factory=dict)
    gains: Tensor | None = None  # by channel, beside any that the teacher has
    #: Kept for a layer that cannot be fitted as the passes reach it: a table, one tied to it, or one called again.
    hessian: Tensor | None = None

    def of(self, weights: str, activations: str) -> float:
        return self.weights[weights] + self.activations[activations]


@torch.no_grad()
def measure(
    subject: Subject, by_token: Collection[str], usual: str, activations: str, on_progress: OnProgress
) -> dict[str, Costs]:
    """Return all layers' costs. Gains are chosen for the `usual` levels of weights."""
    affordable = max(_WORK / subject.input_work, subject.fewest(_LEAST_INPUTS))
    size = min(affordable, _MOST_INPUTS, max(len(subject.samples) // 2, 1))
    seen, unseen = subject.samples.split(int(size))
    first, second = subject.batches(seen, size), subject.batches(unseen if len(unseen) else seen, size)
    families = defaultdict[str, list[Site]](list)
    for site in subject.wiring.sites.values():
        families[site.reader].append(site)
    total = len(first) + len(families) + len(second)
    ticks = iter(range(1, total + 1))

    def tick() -> None:
        on_progress(next(ticks), total, "measuring the layers")

    found = gather(subject, first, tick)
    costs: dict[str, Costs] = {}
    changes: dict[str, Tensor] = {}
    for family in families.values():
        trials = [_Trials(subject, site, found.pop(site.name), usual, activations) for site in family]
        gains = _best_gains(trials, by_token)
        for each in trials:
            costs[each.site.name], changes[each.site.name] = each.costs(gains, each.site.name in by_token)
        tick()
    _project(subject, second, costs, changes, tick)
    return {name: costs[name] for name in subject.wiring.sites}


class _Trials:
    """Trial roundings of one layer."""

    def __init__(self, subject: Subject, site: Site, found: Statistics, usual: str, activations: str) -> None:
        self.site, self.found, self.layer = site, found, subject.layers[site.name]
        self.filters = subject.filters(site)
        self.weights = precisions.weight_choices(self.layer)
        self.activations = precisions.activation_choices(site, self.layer, activations)
        self._usual = usual if usual in self.weights else self.weights[-1]
        if self.layer.weight_quantizer and self._usual == self.layer.weight_quantizer.levels:
            self._usual = self.weights[max(self.weights.index(self._usual) - 1, 0)]  # at its own, nothing would change
        self._hessian = found.moments.take_hessian(subject.has_offset(site)) if found.moments else None
        self._surgeon = None if self._hessian is None else Surgeon(self._hessian, self.filters)
        self._some = slice(None, None, max(1, self.filters.shape[1] // _FILTERS))
        stakes = found.stakes.view(self.filters.shape[:2])[:, self._some]
        if site.is_table:  # its stakes are not measured, so all rows count alike
            stakes = stakes + 1
        self._stakes = stakes + 1e-30
        self.rows = torch.cat(found.rows) if found.rows else self.filters.new_zeros(0)

    def errors(self, gains: list[Tensor | None], by_token: bool) -> Tensor:
        """Return the error of the weights and the input together, under each of these gains."""
        results = self._round([self._trial(self.filters[:, self._some], self._usual, each) for each in gains])
        errors = torch.stack([(losses * self._stakes).sum() for _, losses in results])
        squares = (self.filters[:, self._some].square() * self._stakes[:, :, None]).sum(1)
        for place, each in enumerate(gains):
            x = self.rows if each is None else self.rows * each
            quantizer = precisions.input_quantizer(self.activations[-1], x, by_token, None)
            noise = (rounded_input(quantizer, x) - x).square().mean(0) / (1 if each is None else each.square())
            errors[place] += noise @ squares.view(len(noise), -1).sum(1)
        return errors

    def costs(self, gains: Tensor | None, by_token: bool) -> tuple[Costs, Tensor]:
        """Return the weights' costs as multiples of that at the usual levels, and how the filters change at those."""
        trials = [self._trial(self.filters[:, self._some], levels, gains) for levels in self.weights]
        *results, (whole, _) = self._round([*trials, self._trial(self.filters, self._usual, gains)])
        errors = {name: (each[1] * self._stakes).sum().item() for name, each in zip(self.weights, results, strict=True)}
        costs = Costs({name: error / (errors[self._usual] or 1) for name, error in errors.items()}, gains=gains)
        costs.activations = dict.fromkeys(self.activations, 0.0)
        if not self.site.is_table:
            x = self.rows if gains is None else self.rows * gains
            own = self.layer.input_quantizer
            costs.quantizers = {name: precisions.input_quantizer(name, x, by_token, own) for name in self.activations}
        if self.site.is_table or self.site.is_tied or self.site.calls > 1:
            costs.hessian = self._hessian
        return costs, (whole - self.filters).reshape(self.site.shape)

    def _trial(self, filters: Tensor, levels: str, gains: Tensor | None) -> Trial:
        factors, own = equalizing.for_filters(self.site, gains), self.layer.weight_quantizer
        if own and own.levels == levels and own.step.numel() == self.site.shape[0]:
            scales = own.step.detach().view(*self.filters.shape[:2], 1)
            return Trial(filters, scales if filters is self.filters else scales[:, self._some], own.grid)
        scales = plain_scales(filters / factors, levels) * (_STRETCH if self._surgeon else 1)
        return Trial(filters, scales * factors, grid(levels, signed=True))

    def _round(self, trials: list[Trial]) -> list[tuple[Tensor, Tensor]]:
        if self._surgeon:
            return self._surgeon.feed_back(trials)
        results = []
        for trial in trials:
            values = nearest(trial)
            results.append((values, (values - trial.weights).square().sum(2)))
        return results


def _best_gains(family: list[_Trials], by_token: Collection[str]) -> Tensor | None:
    """Layers that read one input get the same gains, so that it is quantized once."""
    first = family[0]
    is_settled = any(each.layer.weight_quantizer or input_gains(each.layer) is not None for each in family)
    if is_settled or first.site.is_table or not all(each.site.has_hessian and each.site.is_free for each in family):
        return None
    assert first.found.peaks is not None
    sites = [each.site for each in family]
    filters = [each.filters for each in family]
    sizes = first.rows.square().mean(0)
    gains: list[Tensor | None] = [None, *equalizing.candidates(sites, filters, sizes.sqrt(), first.found.peaks)]
    errors = torch.stack([each.errors(gains, each.site.name in by_token) for each in family]).sum(0)
    return gains[int(errors.argmin())] if errors.min() < _WORTH_GAINS * errors[0] else None


def _project(
    subject: Subject, batches: list, costs: dict[str, Costs], changes: dict[str, Tensor], tick: Callable[[], None]
) -> None:
    random = torch.Generator().manual_seed(1)
    inputs = sum(map(count, batches))
    felt = dict.fromkeys(costs, 0.0)
    for batch in batches:
        share = count(batch) / inputs
        for call in probe(subject.teacher, batch, subject.distance, random):
            site = subject.wiring.sites[call.name]
            felt[call.name] += share * _weights_felt(subject, site, call, changes[call.name])
            for levels, value in _inputs_felt(subject, site, call, costs[call.name]).items():
                costs[call.name].activations[levels] += share * value
        tick()
    for name, each in costs.items():
        each.weights = {levels: multiple * felt[name] for levels, multiple in each.weights.items()}


def _felt(gradient: Tensor, change: Tensor, site: Site, has_offset: bool) -> float:
    """Within a channel and an input, errors add up with their signs. Those of different channels are independent."""
    if has_offset:  # which will take up each channel's mean error
        change = change - equalizing.for_input(site, by_channel(change, site.shape).mean(0))
    inputs = len(change) if change.dim() >= len(site.shape) else 1
    products = by_channel(gradient * change, site.shape)
    return products.view(inputs, -1, products.shape[1]).sum(1).square().sum().item()


def _weights_felt(subject: Subject, site: Site, call: Probed, change: Tensor) -> float:
    layer = subject.layers[site.name]
    y = call.product.sums(rounded_input(layer.input_quantizer, layer.equalized(call.x)), call.product.rows_of(change))
    if site.is_table:  # a row's errors were made to cancel
        return (call.to_output * y).sum(-1).square().sum().item()
    return _felt(call.to_output, y, site, subject.has_offset(site))


def _inputs_felt(subject: Subject, site: Site, call: Probed, costs: Costs) -> dict[str, float]:
    if call.to_input is None:
        return {}
    layer = subject.layers[site.name]
    x = layer.equalized(call.x)
    gains = 1 if costs.gains is None else equalizing.for_input(site, costs.gains)
    taught = rounded_input(layer.input_quantizer, x)
    gradient = call.to_input / layer.equalized(x.new_ones(()))
    return {
        levels: _felt(gradient, rounded_input(quantizer, x * gains) / gains - taught, site, subject.has_offset(site))
        for levels, quantizer in costs.quantizers.items()
    }
