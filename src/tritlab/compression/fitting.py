"""Round the layers in the order of their calls, each against the teacher.

A layer's weights are first fitted by least squares, so that from the *student's* input they give the *teacher's*
output. That corrects the errors of the layers before it. The last layer of a residual branch corrects its shortcut too.
"""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tritlab.compression import equalizing, precisions, students
from tritlab.compression.allocation import Plan
from tritlab.compression.costs import Costs
from tritlab.compression.crowd import Crowd, Member
from tritlab.compression.lockstep import Pass, Request
from tritlab.compression.moments import Moments, pick, places_wanted
from tritlab.compression.rounding import Rounded, Surgeon
from tritlab.compression.running import by_channel, layers_of, rounded_input
from tritlab.compression.statistics import sample_rows
from tritlab.compression.subject import Subject
from tritlab.compression.wiring import Site
from tritlab.progress import OnProgress
from tritlab.quant.curvature import cholesky, damp, patches

_RIDGES = (0.1, 0.4, 1.6, 6.4)  # shares of the Hessian's diagonal
_SLOPES = (0.5, 1.25)  # the range that a filter's slope is clamped to
_DOUBT = 300  # at this many rows, a filter's own slope and the median count equally


@torch.no_grad()
def fit(subject: Subject, student: nn.Module, plan: Plan, costs: Mapping[str, Costs], on_progress: OnProgress) -> None:
    """Round a student that has its gains and its precisions."""
    sites, random = subject.wiring.sites, torch.Generator().manual_seed(2)
    for site in sites.values():
        if site.is_tied:
            _round_tied(subject, site, student, plan[site.name].weights, costs[site.name])
    with closing(Crowd(subject, student, random)) as crowd:
        for done, (name, site) in enumerate(sites.items()):
            show = partial(on_progress, done, len(sites), f"rounding {name}")
            show()
            if members := crowd.waiting_at(site, show):
                _Fitter(subject, site, student, plan[name].weights, costs[name], random).fit(members)
            crowd.fitted.add(name)


def _round_tied(subject: Subject, site: Site, student: nn.Module, levels: str, costs: Costs) -> None:
    """Round a tied table under the last layer's Hessian, since that layer is far more sensitive than the lookup."""
    assert costs.hessian is not None
    filters, layers = subject.filters(site), layers_of(student)
    rounded = Surgeon(costs.hessian, filters).round(filters, levels)
    for name in site.name, site.owner:
        students.set_weights(layers[name], levels, rounded.scales.clone(), rounded.latent)


def _request(each: Pass) -> Request:
    assert each.request
    return each.request


class _Rows(NamedTuple):
    patches: Tensor  # the student's
    weights: Tensor
    lacks: Tensor  # the teacher's output less the student's
    taught: Tensor | None  # the teacher's sums, of a check


class _Fitter:
    """Fits one layer. The student's gains are the teacher's, if it has any, times those of `costs`."""

    def __init__(
        self, subject: Subject, site: Site, student: nn.Module, levels: str, costs: Costs, random: torch.Generator
    ) -> None:
        self._subject, self._site, self._student, self._costs, self._random = subject, site, student, costs, random
        self._levels = levels
        self._taught = subject.layers[site.name]
        self._layer = layers_of(student)[site.name]
        self._factors = equalizing.for_filters(site, costs.gains)
        self._filters, self._has_offset = subject.filters(site) / self._factors, subject.has_offset(site)

    def fit(self, members: list[Member]) -> None:
        site, layer, whole = self._site, self._layer, sum(member.extent for member in members)
        if layer.input_quantizer and site.calls == 1:
            inputs = ((layer.equalized(_request(each.ours).x), each.extent / whole) for each in members)
            some = torch.cat([sample_rows(x, site, share, torch.Generator().manual_seed(0)) for x, share in inputs])
            by_token, levels = precisions.reads_tokens(layer), layer.input_quantizer.levels
            students.set_input(layer, precisions.input_quantizer(levels, some, by_token, self._taught.input_quantizer))
        if site.is_tied:
            return
        if self._costs.hessian is not None:
            factors = self._factors * torch.ones_like(self._filters[:, :1])
            rounded = self._round(Surgeon(self._costs.hessian * factors * factors.mT, self._filters), self._filters)
            students.set_weights(layer, self._levels, rounded.scales, rounded.latent)
        elif site.has_hessian:
            moments, checks = Moments(site, self._filters), list[_Rows]()
            for member in members:
                rows = self._rows(member, places_wanted(site) * member.extent / whole)
                if member.is_check:
                    checks.append(rows)
                else:
                    moments.add(rows.patches, rows.weights, rows.lacks)
            hessian = moments.take_hessian(self._has_offset)
            surgeon = Surgeon(hessian, self._filters)
            rounded = self._round(surgeon, self._filters + self._mending(moments, hessian, surgeon, checks))
            scales = rounded.scales * self._amplifying(rounded.codes * rounded.scales, checks)
            students.set_weights(layer, self._levels, scales, rounded.latent * (scales / rounded.scales))
            if self._has_offset:
                change = rounded.codes * scales - self._filters
                self._shift((moments.mean_lack - change @ moments.mean_input.mT).flatten())

    def _rows(self, member: Member, count: float) -> _Rows:
        site, layer, taught, ours = self._site, self._layer, member.taught, member.ours
        product, stakes = _request(ours).product, member.stakes[site.name]
        x = rounded_input(layer.input_quantizer, layer.equalized(_request(ours).x))
        truth = rounded_input(self._taught.input_quantizer, self._taught.equalized(_request(taught).x))
        if self._costs.gains is not None:
            truth = truth * equalizing.for_input(site, self._costs.gains)
        places, weights = pick(stakes, count / len(stakes), self._random)
        seen = patches(x, site.shape, product, places)
        lacks = patches(truth - x, site.shape, product, places) @ self._filters.mT
        own = seen @ self._filters.mT + lacks if member.is_check else None
        if site.shortcut and (key := site.shortcut[0]) in taught.kept and key in ours.kept:
            lost = by_channel(taught.kept[key] - ours.kept[key], site.shape)[places] * site.shortcut[1]
            lacks += lost.view(len(places), *self._filters.shape[:2]).transpose(0, 1)
        return _Rows(seen, weights, lacks, own)

    def _mending(self, moments: Moments, hessian: Tensor, surgeon: Surgeon, checks: list[_Rows]) -> Tensor:
        """Return the change of the filters that makes up for the lack, under the ridge that the checks favour."""

        def error(change: Tensor) -> float:
            offset = (moments.mean_lack - change @ moments.mean_input.mT).mT * self._has_offset
            return sum(float((lacks - x @ change.mT - offset).square().sum((0, 2)) @ w) for x, w, lacks, _ in checks)

        crossed = moments.crossed(self._has_offset)
        best = surgeon.solve(crossed)
        least = error(best)
        for ridge in _RIDGES if least else ():
            damp(firmer := hessian.clone(), ridge, 0)
            change = torch.cholesky_solve(crossed.mT, cholesky(firmer)).mT
            if not (found := error(change)) < least:
                break
            best, least = change, found
        return best

    def _amplifying(self, values: Tensor, checks: list[_Rows]) -> Tensor | float:
        """Return a factor for each filter, which gives its output the teacher's variance again.

        Least squares shrinks what it predicts, to a slope of r² on the truth and r times its deviation. Layer by layer
        the signal would fade, and with it the peaks that pass a ReLU.
        """
        if not checks:
            return 1.0
        weights = torch.cat([each.weights for each in checks])
        ours = torch.cat([each.patches @ values.mT for each in checks], 1)
        theirs = torch.cat([each.taught for each in checks if each.taught is not None], 1)
        if self._has_offset:
            theirs = theirs - (weights @ theirs)[:, None] / weights.sum()
        slopes = ((weights @ (ours * theirs)) / (weights @ theirs.square())).nan_to_num(1, 1, 1)
        slopes = slopes.lerp(slopes.median(), _DOUBT / (_DOUBT + len(weights)))
        return slopes.clamp(*_SLOPES)[:, :, None].rsqrt()

    def _round(self, surgeon: Surgeon, filters: Tensor) -> Rounded:
        own = self._taught.weight_quantizer
        is_same = own and own.levels == self._levels and own.step.numel() == self._site.shape[0]
        return surgeon.round(filters, self._levels, own.step.view(*filters.shape[:2], 1) if own and is_same else None)

    def _shift(self, offsets: Tensor) -> None:
        if self._site.norm:
            self._student.get_submodule(self._site.norm).get_buffer("running_mean").sub_(offsets)
        else:
            self._layer.bias += offsets
