"""What lies around each layer, from one forward pass: its norm, its shortcut, its siblings and its work."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tritlab.compression.running import by_channel, handled, layer_output, layers_of, outputs_of
from tritlab.compression.samples import extent
from tritlab.compression.tape import LAYER, Key, Tape
from tritlab.quant.example import Example, map_tensors, tensors_in
from tritlab.quant.layers import QuantLayer, filters_of, pruning_mask
from tritlab.quant.products import Lookup, Product, TransposedConvolution

_ADDS = ("add", "iadd", "radd")
_KEEP_VALUES = ("flatten", "view", "reshape", "squeeze", "contiguous", "float", "to", "dropout", "log_softmax")
_ELEMENT_WORK = 40  # what passing over one element of a map costs, in multiply-adds
_LEAST_GAIN = 0.05  # of the median. Through a weaker channel, correcting the shortcut would take huge weights


@dataclass
class Site:
    """One layer. Counts are for each element of the model's first input."""

    name: str
    shape: tuple[int, ...]  # of its filters
    product: Product
    #: The first layer that reads the same input.
    reader: str
    #: The first layer that has the same weight.
    owner: str
    #: Whether its weight is a parameter of its own, which can be fitted.
    is_free: bool
    #: Whether it reads the data, with no layer before it; and whether it reads a residual sum.
    is_raw: bool
    reads_sum: bool
    calls: int = 0
    macs: float = 0
    inputs: float = 0
    outputs: float = 0
    #: The batch norm that alone reads its output.
    norm: str | None = None
    #: The tensor that its output is added to, and the factors that convert that tensor to its own channels' units.
    shortcut: tuple[Key, Tensor] | None = None
    #: Whether it shares its weight with one table, which is its `owner`, and with nothing else.
    is_tied: bool = False

    @property
    def is_table(self) -> bool:
        return isinstance(self.product, Lookup)

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()

    @property
    def fan_in(self) -> int:
        return self.size // self.shape[0]

    @property
    def has_hessian(self) -> bool:
        return (self.is_free or self.is_tied) and not isinstance(self.product, TransposedConvolution)


@dataclass
class Wiring:
    """The layers in the order of their first calls, and for each float output whether it scores classes or tokens."""

    sites: dict[str, Site] = field(default_factory=dict)
    are_scores: list[bool] = field(default_factory=list)
    changes_inputs: bool = False
    #: Whether the first output scores the vocabulary for each token.
    is_language: bool = False

    @property
    def work(self) -> float:
        """What a forward pass costs for each element of the first input, in multiply-adds."""
        return sum(site.macs + _ELEMENT_WORK * (site.inputs + site.outputs) for site in self.sites.values())

    @property
    def vocabulary(self) -> int:
        """The rows of the largest table."""
        return max((site.shape[0] for site in self.sites.values() if site.is_table), default=0)


@torch.no_grad()
def trace(model: nn.Module, batch: Example) -> Wiring:
    """Return the wiring of a model from `quantize`."""
    tracer, given = _Tracer(model, extent(batch)), map_tensors(torch.clone, batch)
    versions = [x._version for x in tensors_in(given)]
    with ExitStack() as hooks, handled(model, tracer.on_layer), tracer.tape:
        for path, norm in model.named_modules():
            if isinstance(norm, _BatchNorm) and norm.running_mean is not None:
                hooks.enter_context(norm.register_forward_pre_hook(lambda _, x, path=path: tracer.on_norm(path, x)))
        outputs = outputs_of(model, given, copies=False)
    return replace(tracer.wiring(outputs), changes_inputs=versions != [x._version for x in tensors_in(given)])


class _Tracer:
    def __init__(self, model: nn.Module, elements: int) -> None:
        self.tape = Tape(self._on_result)
        self._paths = {layer: path for path, layer in layers_of(model).items()}
        self._uses = Counter(id(each) for _, each in model.named_parameters(remove_duplicate=False))
        self._aliases = Counter(module for _, module in model.named_modules(remove_duplicate=False))
        self._elements = elements
        self._sites: dict[str, Site] = {}
        self._sources: dict[Key, list[Key]] = {}  # in the order in which they were made
        self._values: dict[Key, Tensor] = {}
        self._readers = Counter[Key]()
        self._after_sum: set[Key] = set()
        self._results: dict[Key, Site] = {}
        self._first: dict[object, str] = {}
        self._norms: list[tuple[Key | None, str]] = []

    def _on_result(self, key: Key, y: Tensor, sources: list[Key]) -> None:
        self._sources[key], self._values[key] = sources, y.clone()
        self._readers.update(sources)
        if (key[1] in _ADDS and len(sources) == 2) or not self._after_sum.isdisjoint(sources):
            self._after_sum.add(key)

    def on_norm(self, path: str, args: tuple[Tensor, ...]) -> None:
        self._norms.append((self.tape.keys.get(args[0]) if args else None, path))

    def on_layer(self, layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
        self.tape.is_in_layer = True
        path, key, latent = self._paths[layer], self.tape.keys.get(x), layer.latent_weight()
        y = layer_output(layer, x, weight, bias, product)
        if path not in self._sites:
            is_alone = latent is not None and self._uses[id(latent)] <= self._aliases[layer]
            self._sites[path] = Site(
                path,
                tuple(filters_of(layer, weight).shape),
                product,
                reader=path if key is None else self._first.setdefault((key, type(product)), path),
                owner=path if latent is None else self._first.setdefault(id(latent), path),
                is_free=is_alone and pruning_mask(layer) is None,
                is_raw=key is None,
                reads_sum=key in self._after_sum,
            )
            owner = self._sites[self._sites[path].owner]
            is_pair = self._uses[id(latent)] == 2 and pruning_mask(layer) is None
            self._sites[path].is_tied = is_pair and owner.is_table and product == Product()
        site = self._sites[path]
        site.calls += 1
        site.macs += 0 if site.is_table else y.numel() * site.fan_in / self._elements
        site.inputs += x.numel() / self._elements
        site.outputs += y.numel() / self._elements
        if key:
            self._readers[key] += 1
        self._results[self.tape.note_layer(y)] = site
        self.tape.is_in_layer = False
        return y

    def wiring(self, outputs: list[Tensor]) -> Wiring:
        keys = [self.tape.keys.get(y) for y in outputs]
        self._readers.update(filter(None, keys))
        calls = Counter(path for _, path in self._norms)
        for key, path in self._norms:
            if key in self._results and self._readers[key] == calls[path] == 1:
                site = self._results[key]
                site.norm = path if self._values[key].dim() == len(site.shape) and site.calls == 1 else None
        for key, sources in self._sources.items():
            if key[1] in _ADDS and len(sources) == 2:
                self._find_branch(*sources)
                self._find_branch(*reversed(sources))
        are_scores = [self._is_scores(key, y) for key, y in zip(keys, outputs, strict=True)]
        is_language = bool(outputs) and are_scores[0] and outputs[0].dim() == 3
        return Wiring(self._sites, are_scores, is_language=is_language)

    def _is_scores(self, key: Key | None, y: Tensor) -> bool:
        while key and key[1] in _KEEP_VALUES:
            key = self._sources[key][0]
        is_vocabulary = y.dim() == 3 and any(
            site.is_table and site.shape[0] == y.shape[2] > site.shape[1] for site in self._sites.values()
        )
        return key is not None and key[1] == LAYER and ((y.dim() == 2 and y.shape[1] > 1) or is_vocabulary)

    def _find_branch(self, addend: Key, other: Key) -> None:
        """Note a layer whose output is only scaled and shifted by channel, and then added to something made before."""
        key = addend
        while len(self._sources[key]) == self._readers[key] == 1:
            key = self._sources[key][0]
        site, values = self._results.get(key), [self._values[each] for each in (key, addend, other)]
        if not site or site.is_table or site.calls > 1 or self._readers[key] > 1 or other[0] >= key[0]:
            return
        if len({each.shape for each in values}) > 1:
            return
        y, z = (by_channel(each, site.shape).double() for each in values[:2])
        y, z = y - y.mean(0), z - z.mean(0)
        gains = ((y * z).sum(0) / y.square().sum(0)).nan_to_num(0, 0, 0)
        if gains.any() and (z - y * gains).norm() <= 1e-3 * z.norm():
            floor = _LEAST_GAIN * gains[gains != 0].abs().median()
            site.shortcut = other, (gains / (gains.square() + floor**2)).float()
