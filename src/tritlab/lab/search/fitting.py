"""Choosing the widths that a search starts from, and in the end a design whose real program keeps the budgets."""

from collections.abc import Iterator, Sequence

import numpy as np

from tritlab.analysis.units import si
from tritlab.errors import InputError
from tritlab.lab.search.choices import LADDER, Choices, nearest_rung, rungs_around
from tritlab.lab.search.prices import WORK, Prices
from tritlab.lab.search.space import ACTIVATIONS, Design, Space

_TRIES = 8  # programs that are compiled for one fit
_TIGHTENING = 0.98  # of a limit, each time that a program breaks it
_MARGIN, _CLOCK_MARGIN = 0.01, 0.05  # for what training changes, and for a measured time, which differs from run to run


def smallest_within(space: Space, prices: Prices) -> Design:
    """Return the smallest design that a search may choose, or raise an error if even that exceeds a budget."""
    found = []
    for activations in ACTIVATIONS:  # many levels take more time, but fewer thresholds and less code
        design = _least(space, activations)
        amounts = prices.of_program(design, measured=True)
        shares = np.where(np.array(prices.kinds) == WORK, 0, amounts / prices.limits)
        if shares.max() <= 1:
            return design
        found.append((shares.max(), amounts.tolist()))
    needs = [
        f"{si(amount, 's')} for one input"
        if kind == "latency"
        else f"{amount:,.0f} bytes of {kind.replace('ram', 'RAM')}"
        for kind, amount in zip(prices.kinds, min(found)[1], strict=True)
        if kind != WORK
    ]
    raise InputError(f"no network of this search keeps the budget. The least that would do is {' and '.join(needs)}.")


def _least(space: Space, activations: str) -> Design:
    return space.uniform([0 if entry in space.blocks else LADDER[0] for entry in range(len(space.usual))], activations)


def first_rungs(space: Space, prices: Prices) -> list[list[int]]:
    """Return each layer's widths, around those of the widest network of the usual proportions that fits."""
    designs = {each: _least(space, each) for each in ACTIVATIONS}
    rooms = {each: prices.room(prices.limits, design, design) for each, design in designs.items()}
    for scale in 2 ** np.arange(1, -10, -0.25):
        nearest = [nearest_rung(scale * width) for width in space.usual]
        widths = [0 if entry in space.spare else width for entry, width in enumerate(nearest)]
        if any((prices.of_design(space.uniform(widths, each)) <= room).all() for each, room in rooms.items()):
            break
    return list(map(rungs_around, nearest))


def fit(choices: Choices, prices: Prices, logits: Sequence[np.ndarray], smallest: Design) -> Design:
    """Return the likeliest design, made smaller until its program keeps the budgets, or larger while it does."""
    options = [int(each.argmax()) for each in logits]
    is_clocked = (np.array(prices.kinds) == "latency") & prices.on_host
    limits = prices.limits * (1 - np.where(is_clocked, _CLOCK_MARGIN, _MARGIN))
    design, tightening = choices.design(options), np.ones_like(limits)
    fitting = {smallest: 0.0}  # the designs that keep the budgets, and how much more of them each uses
    for _ in range(_TRIES):
        room = prices.room(limits * tightening, smallest, design, measured=True)
        design = choices.design(_within(room, options, logits, choices, prices))
        if design in fitting:
            break
        shares = prices.of_program(design, measured=True) / limits
        is_over = (shares > 1) & (np.array(prices.kinds) != WORK)
        tightening *= np.where(is_over, _TIGHTENING, 1)
        if not is_over.any():
            fitting[design] = float(np.log(shares).sum() - np.log(prices.of_program(smallest) / limits).sum())
    return max(fitting, key=fitting.__getitem__)


def _within(
    room: np.ndarray,
    options: list[int],
    logits: Sequence[np.ndarray],
    choices: Choices,
    prices: Prices,
) -> list[int]:
    def excess(taken: list[int]) -> float:
        return float(((prices.of_design(choices.design(taken)) - room) / room).clip(min=0).sum())

    def moves(taken: list[int]) -> Iterator[tuple[float, int, list[int]]]:
        """Yield each change of one decision: the logit that it loses, the places that it moves, and the options."""
        price = prices.of_design(choices.design(taken))
        for at, own in enumerate(logits):
            for option in range(len(own)):
                changed = [*taken[:at], option, *taken[at + 1 :]]
                if (prices.of_design(choices.design(changed)) != price).any():
                    yield own[taken[at]] - own[option], option - taken[at], changed

    while (before := excess(options)) > 0:
        helpful = [(loss / gain, moved) for loss, _, moved in moves(options) if (gain := before - excess(moved)) > 0]
        if not helpful:
            return options
        options = min(helpful)[1]
    # Options are in the order of their capacity, and room that is left over does the user no good.
    while larger := [(loss, moved) for loss, step, moved in moves(options) if step == 1 and not excess(moved)]:
        options = min(larger)[1]
    return options
