"""Fitting a plan to the size of the whole file, which is measured on a compiled draft."""

import math
import warnings
from collections.abc import Mapping

import torch
from torch import nn

from tritlab.compression import students
from tritlab.compression.allocation import Plan, allocate, smallest, weights_size
from tritlab.compression.costs import Costs
from tritlab.compression.samples import rows_of
from tritlab.compression.subject import Subject
from tritlab.errors import InputError
from tritlab.ir import deflated, file, ops
from tritlab.ir.graph import Graph
from tritlab.lower import compile
from tritlab.quant.copying import copy_model
from tritlab.runtime import graph_of

_ROUNDS = 5
_CHANNEL_BITS = 96  # a first guess at what a channel's scale, shift and norm take
_MARGIN, _HEADER_MARGIN = 0.001, 0.02  # training changes the digits of scales, and which functions fold
_ANY_LENGTH_MARGIN = 0.25  # of the header, for sides that follow the length


def parameter_count(model: nn.Module) -> int:
    """Return the number of the float model's parameters."""
    return sum(each.numel() for name, each in model.named_parameters() if "_quantizer." not in name)


def check_fits(subject: Subject, student: nn.Module, bits: float, spare: int) -> None:
    """Refuse, before any long work, a size that not even the weights' signs would fit in."""
    signs = sum(site.size for name, site in subject.wiring.sites.items() if site.owner == name)
    count = parameter_count(student)
    if bits * count < signs + 8 * spare:
        raise InputError(
            f"this model does not fit in {bits:g} bits for each of its {count:,} parameters. Binary weights alone "
            f"would take {(signs + 8 * spare) / count:.2f}. Try 2 for mostly ternary weights, or 3.5 for nine levels."
        )


def fitting_plan(
    subject: Subject, student: nn.Module, costs: Mapping[str, Costs], bits: float, spare: int, longest: int
) -> Plan:
    """Return the best plan whose file takes at most `bits` for each parameter, `spare` more bytes included."""
    sites, count = subject.wiring.sites, parameter_count(student)
    room = bits * count * (1 - _MARGIN) - 8 * spare
    least = weights_size(sites, smallest(costs)) * (1 + 1e-5)
    rest: float = _CHANNEL_BITS * sum(site.shape[0] for site in sites.values() if not site.is_table)
    plan = allocate(sites, costs, max(room - rest, least))
    for turn in range(_ROUNDS):
        rest = _draft_bits(subject, student, plan, costs, longest) - weights_size(sites, plan)
        if turn and weights_size(sites, plan) + rest <= room:
            return plan
        if room - rest >= least:
            plan = allocate(sites, costs, max((room - rest) * (1 - _MARGIN * (turn + 1) ** 2), least), plan)
        elif plan == smallest(costs):
            break
        else:
            plan = smallest(costs)
    needed = (max(least, weights_size(sites, plan)) + rest + 8 * spare) / count / (1 - _MARGIN)
    raise InputError(
        f"this model does not fit in {bits:g} bits for each of its {count:,} parameters. Its scales, norms and graph "
        f"take {(rest + 8 * spare) / count:.2f} of them, "
        f"and the least that would do is {math.ceil(needed * 100) / 100:g}."
    )


@torch.no_grad()
def _draft_bits(subject: Subject, student: nn.Module, plan: Plan, costs: Mapping[str, Costs], longest: int) -> float:
    draft, random = copy_model(student), torch.Generator().manual_seed(0)
    students.set_plan(draft, plan, costs)
    for vector in (each for each in draft.parameters() if each.squeeze().dim() <= 1):
        vector.add_(1e-4 * torch.rand(vector.shape, generator=random).to(vector))  # equal ones would be stored once
    students.shorten_constants(draft)
    with warnings.catch_warnings(action="ignore"):
        graph = graph_of(compile(draft, rows_of(subject.samples.first, slice(2))))
    data = file.dumps(graph, may_deflate=False)  # what zlib saves depends on the values, which training changes
    header = int.from_bytes(data[:8], "little")
    size = len(data) + _HEADER_MARGIN * header
    if subject.wiring.vocabulary:
        # At a greater length, the program holds the rest of each table of positions.
        tables = (module.weight for module in draft.modules() if type(module) is nn.Embedding)
        constants = set(students.constants_of(draft))
        size += _ANY_LENGTH_MARGIN * header + sum(each.numel() if each in constants else each.nbytes for each in tables)
        size += _growth_of_constants(graph, longest)
    elif size < deflated.LARGEST / 2:
        size -= deflated.least_saving(data[8 : 8 + header])
    return 8 * size


def _growth_of_constants(graph: Graph, longest: int) -> float:
    """Return the bytes that attention's rotary tables and masks gain from the draft's length to the longest."""
    length = graph.input_shape[0] if graph.input_shape else longest
    arrays = (node.op.array for node in graph.nodes if isinstance(node.op, ops.Constant) and node.op.array.ndim == 4)
    return sum(array.nbytes * (max(longest / length, 1) ** array.shape[2:].count(length) - 1) for array in arrays)
