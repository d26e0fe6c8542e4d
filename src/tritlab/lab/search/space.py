"""The networks that a search chooses among, and the recipe of each.

A network's function takes `widths`. Which layers each entry governs is found by building it with that entry changed.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from tritlab.data.references import is_pretrained
from tritlab.errors import InputError
from tritlab.ir.graph import Graph
from tritlab.ir.ops import Layer
from tritlab.lab import models, results
from tritlab.lab.problem import Problem
from tritlab.lab.settings import Network, Recipe
from tritlab.nets import dense, sound, stacks

WEIGHTS = ("ternary", "int4", "int8")
ACTIVATIONS = ("ternary", "int4", "int8")

_PLAIN = ("cnn", "vgg", "alexnet", "mlp")  # which are searched as a `stack`
_USUAL_WIDTHS: dict[str, Callable[..., list[int]]] = {
    "stack": stacks.stack_widths,
    "temporal": sound.temporal_widths,
    "unet": dense.unet_widths,
}


@dataclass(frozen=True)
class Design:
    """One network: its `widths`, where 0 leaves a layer out, and the levels of each site's weights and input."""

    widths: tuple[int, ...]
    weights: tuple[str, ...]
    activations: tuple[str, ...]


@dataclass(frozen=True)
class Site:
    """A layer. `reads` and `gives` are the entries of `widths` that its channels follow, if any do."""

    name: str  # in the model
    reads: int | None = None
    gives: int | None = None
    inputs_each: int = 1  # for each channel that it reads, as after a flattening
    block: int | None = None  # the entry whose 0 leaves it out
    is_raw: bool = False  # its input is the data, which keeps its bits


@dataclass(frozen=True)
class Block:
    """A module that may be left out. What follows it then has the width of the entry `source`."""

    name: str
    source: int


class Space:
    """`usual` is the recipe's own widths, with every layer there. `graph` is that network's program."""

    def __init__(self, recipe: Recipe, problem: Problem) -> None:
        self.problem, self._shape = problem, models.network_input(problem)
        self.recipe, given = self._searchable(recipe)
        self.usual = tuple(_filled(given))
        model = models.float_model(self._with_widths(self.usual), problem)
        self._prefix = models.prefix_of(model)
        self.graph = self._graph(model, self._with_widths(self.usual))
        names = [node.name for node in self.graph.nodes if isinstance(node.op, Layer)]
        layers = {name: each for name, each in model.named_modules() if isinstance(each, models.LAYERS)}
        own = (name for name in names if name in layers and layers[name].weight.requires_grad)
        self.sites = [Site(name, is_raw=name == names[0]) for name in own if names.count(name) == 1]
        self.blocks: dict[int, Block] = {}
        if not self.sites:
            raise InputError(f"{recipe.network.name} has no Conv or Linear layer whose precision could be searched.")
        for entry in range(len(self.usual)):
            self._follow(entry)
        for entry in range(len(self.usual)):
            self._try_without(entry)
        self.spare = {entry for entry in self.blocks if not given[entry]}  # the layers that the recipe leaves out

    def uniform(self, widths: Sequence[int], activations: str = ACTIVATIONS[0]) -> Design:
        """Return the design with ternary weights throughout."""
        return Design(tuple(widths), (WEIGHTS[0],) * len(self.sites), (activations,) * len(self.sites))

    def width_of(self, design: Design, entry: int) -> int:
        """Return the channels that an entry stands for, also where its layer is left out."""
        return design.widths[entry] or self.width_of(design, self.blocks[entry].source)

    def present(self, design: Design) -> list[int]:
        """Return the places of the sites that a design has."""
        return [at for at, site in enumerate(self.sites) if site.block is None or design.widths[site.block]]

    def recipe_of(self, design: Design) -> Recipe:
        """Return the ordinary recipe that trains a design."""
        overrides = {}
        for at in self.present(design):
            levels = {"weights": design.weights[at]}
            if not self.sites[at].is_raw:
                levels["activations"] = design.activations[at]
            overrides[self.sites[at].name.removeprefix(self._prefix)] = levels
        recipe = self._with_widths(design.widths)
        return recipe.model_copy(update={"quantize": recipe.quantize.model_copy(update={"overrides": overrides})})

    def graph_of(self, design: Design) -> Graph:
        """Return a design's program, untrained."""
        recipe = self.recipe_of(design)
        model = models.float_model(recipe, self.problem)
        for vector in (each for each in model.parameters() if each.dim() == 1):
            # A program keeps equal numbers once, and those of fresh norms are all alike.
            vector.detach().add_(0.2 * torch.rand_like(vector))
        return self._graph(model, recipe)

    def _graph(self, model: nn.Module, recipe: Recipe) -> Graph:
        return results.compiled(models.quantised(model, recipe, self.problem), self.problem)

    def _with_widths(self, widths: Sequence[int]) -> Recipe:
        network = self.recipe.network
        options = network.options | ({"widths": list(widths)} if widths else {})
        return self.recipe.model_copy(update={"network": network.model_copy(update={"options": options})})

    def _searchable(self, recipe: Recipe) -> tuple[Recipe, Sequence[int]]:
        network = recipe.network
        if is_pretrained(network.name) or network.weights or recipe.quantize.bits:
            raise InputError("a search trains from scratch. For trained weights, tritlab compress chooses precisions.")
        if recipe.is_float or recipe.quantize.keep_float or recipe.quantize.overrides:
            raise InputError(
                "a search chooses every layer's precision. "
                'Leave out quantize.keep_float, quantize.overrides and the method "float".'
            )
        if network.name in _PLAIN:
            width = _arguments(network)["width"]
            network = Network(name="stack", width=width, activation=network.activation, dropout=network.dropout)
        arguments = _arguments(network) | {"input_shape": self._shape}
        widths = arguments.get("widths")
        if widths is None and (usual := _USUAL_WIDTHS.get(network.name)):
            widths = usual(**{key: arguments[key] for key in inspect.signature(usual).parameters})
        if not widths:
            warnings.warn(f"{network.name} takes no list of `widths`, so only precisions are searched.", stacklevel=2)
        return recipe.model_copy(update={"network": network}), widths or ()

    def _modules(self, entry: int, width: int) -> dict[str, nn.Module]:
        widths = [*self.usual[:entry], width, *self.usual[entry + 1 :]]
        with torch.device("meta"):
            network = models.built(self._with_widths(widths).network, self.problem.task.outputs, self._shape)
        return {self._prefix + name: module for name, module in network.named_modules() if name}

    def _follow(self, entry: int) -> None:
        width = self.usual[entry]
        before, after = self._modules(entry, width), self._modules(entry, 2 * width)
        for at, site in enumerate(self.sites):
            (outputs, inputs), (more_outputs, more_inputs) = (_channels(each[site.name]) for each in (before, after))
            changed = [(a, b) for a, b in ((outputs, more_outputs), (inputs, more_inputs)) if a != b]
            is_grouped = getattr(after[site.name], "groups", 1) > 1
            is_doubled = all(b == 2 * a and a % width == 0 and not is_grouped for a, b in changed)
            if not is_doubled or more_outputs - outputs not in (0, width):
                raise InputError(
                    f"cannot search the width of {site.name}: it has groups, or follows several entries of widths."
                )
            if more_outputs != outputs:
                site = replace(site, gives=entry)
            if more_inputs != inputs:
                site = replace(site, reads=entry, inputs_each=inputs // width)
            self.sites[at] = site

    def _try_without(self, entry: int) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # torch's, of a layer with no channels
                remaining = self._modules(entry, 0)
        except InputError:
            return
        gone = [at for at, site in enumerate(self.sites) if site.name not in remaining]
        first = self.sites[gone[0]] if gone else None
        if first and first.reads is not None and first.inputs_each == 1 and self.sites[gone[-1]].gives == entry:
            name = next(name for name in self._modules(entry, self.usual[entry]) if name not in remaining)
            self.blocks[entry] = Block(name, first.reads)
            for at in gone:
                self.sites[at] = replace(self.sites[at], block=entry)


def _arguments(network: Network) -> dict[str, Any]:
    parameters = inspect.signature(models.function_of(network.name)).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return defaults | network.model_dump(include={"width"}, exclude_none=True) | network.options


def _filled(widths: Sequence[int]) -> Iterator[int]:
    """Give each layer that is left out the width of the one before it."""
    last = 0
    for width in widths:
        if width:
            last = width
        yield last


def _channels(layer: Any) -> tuple[int, int]:
    return layer.weight.shape[0], layer.weight.shape[1] * getattr(layer, "groups", 1)
