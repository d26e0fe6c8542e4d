"""A precision for each layer's weights and input: the least cost that fits the file, as a knapsack problem.

Costs are taken to add up. Time has a price too, so that a faster kernel is taken where it costs next to nothing.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tritlab.compression.costs import Costs
from tritlab.compression.precisions import relative_time, weight_bits
from tritlab.compression.wiring import Site

#: Saving 10% of the time is worth `_PRICE` times 10% more distance. `_NEGLIGIBLE` is added to the distance first.
_PRICE, _NEGLIGIBLE = 0.3, 0.01
_TURNS = 4  # of choosing the inputs for the weights, and the weights for the inputs
_SLOTS = 2**15  # the knapsack's capacity is divided into this many units


@dataclass(frozen=True)
class Precision:
    """The levels of a layer's weights and of its input."""

    weights: str
    activations: str


Plan = dict[str, Precision]


def weights_size(sites: Mapping[str, Site], plan: Plan) -> float:
    """Return the bits of all weights."""
    return sum(_bits(site, plan[name].weights) for name, site in sites.items())


def _bits(site: Site, levels: str) -> float:
    return site.size * weight_bits(levels) if site.owner == site.name else 0.0


def smallest(costs: Mapping[str, Costs], at_least: float = 0) -> Plan:
    """Return the plan with the coarsest weights that have `at_least` this many bits, and the finest inputs."""

    def fewest(names: list[str]) -> str:
        return next((name for name in names if weight_bits(name) >= at_least), names[-1])

    return {name: Precision(fewest([*each.weights]), [*each.activations][-1]) for name, each in costs.items()}


def allocate(sites: Mapping[str, Site], costs: Mapping[str, Costs], bits: float, inputs: Plan | None = None) -> Plan:
    """Return the best plan whose weights fit in `bits`, which must be enough for `smallest`.

    If a plan is given as `inputs`, its activations are kept.
    """
    # Binary weights cost more than a measurement to second order shows, so they are a last resort.
    least = smallest(costs, weight_bits("ternary"))
    if weights_size(sites, least) > bits:
        least = smallest(costs)
    plan = least
    if inputs:
        plan = {name: Precision(plan[name].weights, inputs[name].activations) for name in plan}
    price = 0.0

    def time(name: str, precision: Precision) -> float:
        return sites[name].macs * relative_time(precision.weights, precision.activations)

    def value(names: list[str], **change: str) -> float:
        changed = {name: replace(plan[name], **change) for name in names}
        return sum(costs[name].of(p.weights, p.activations) + price * time(name, p) for name, p in changed.items())

    # Layers with one weight quantize it alike, and those with one input quantize that alike.
    owners = _grouped(sites, "owner")
    readers = {} if inputs else _grouped(sites, "reader")
    for turn in range(_TURNS):
        if turn:
            loss = sum(costs[name].of(p.weights, p.activations) for name, p in plan.items()) + _NEGLIGIBLE
            price = _PRICE * loss / (sum(time(name, p) for name, p in plan.items()) or 1)
        for names in readers.values():
            shared = [each for each in costs[names[0]].activations if all(each in costs[n].activations for n in names)]
            best = min(shared, key=lambda levels: value(names, activations=levels), default=None)
            plan = plan | {name: replace(plan[name], activations=best) for name in names if best}
        menus = []
        for owner, names in owners.items():
            floor = _bits(sites[owner], least[owner].weights)
            shared = [each for each in costs[owner].weights if all(each in costs[n].weights for n in names)]
            extras = {levels: _bits(sites[owner], levels) - floor for levels in shared}
            menus.append({each: (extra, value(names, weights=each)) for each, extra in extras.items() if extra >= 0})
        chosen = zip(owners.values(), _cheapest(menus, bits - weights_size(sites, least)), strict=True)
        plan = plan | {name: replace(plan[name], weights=levels) for names, levels in chosen for name in names}
    return plan


def _grouped(sites: Mapping[str, Site], key: str) -> dict[str, list[str]]:
    groups = defaultdict[str, list[str]](list)
    for name, site in sites.items():
        groups[getattr(site, key)].append(name)
    return groups


def _cheapest(menus: list[dict[str, tuple[float, float]]], room: float) -> list[str]:
    """Take one (size, value) of each menu, for the least value that fits. Each menu has one of size 0."""
    totals, picks = np.zeros(_SLOTS + 1), []  # the least value so far, in at most so many slots
    slots = [[math.ceil(size * _SLOTS / max(room, 1)) for size, _ in menu.values()] for menu in menus]
    for menu, sizes in zip(menus, slots, strict=True):
        table = np.full((len(menu), len(totals)), np.inf)
        for row, size, (_, value) in zip(table, sizes, menu.values(), strict=True):
            row[size:] = totals[: max(len(totals) - size, 0)] + value
        totals = table.min(0)
        picks.append(table.argmin(0).astype(np.uint8))
    left, chosen = _SLOTS, list[str]()
    for menu, sizes, pick in zip(menus[::-1], slots[::-1], picks[::-1], strict=True):
        chosen.insert(0, list(menu)[pick[left]])
        left -= sizes[pick[left]]
    return chosen
