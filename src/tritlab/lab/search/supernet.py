"""One network that holds every design, and the trainer that learns its weights and the beliefs together.

Each step draws one design by the Gumbel-max trick, and passes the gradient to the beliefs through the softmax. A width
is a mask on the channels of the widest layer, as in FBNetV2 (Wan et al., 2020). All precisions of a layer round the
same latent weights, as in EdMIPS (Cai and Vasconcelos, 2020).
"""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from tritlab.lab import models
from tritlab.lab.search.choices import Choices, Decisions, ExpectedCost
from tritlab.lab.search.prices import Prices
from tritlab.lab.search.space import ACTIVATIONS, WEIGHTS
from tritlab.lab.settings import Recipe
from tritlab.lab.team import Team
from tritlab.lab.trainer import Trainer
from tritlab.quant.example import run_example
from tritlab.quant.levels import grid
from tritlab.quant.noise import Noise
from tritlab.quant.quantizer import Quantizer
from tritlab.quant.steps import input_step

_WARM_UP = 0.2  # of the steps, in which only the weights learn: untrained, every layer is in the way
_TRAVEL = 60.0  # how far a logit could move in the whole search, if its gradient never turned
_PENALTY = 1.0  # times the square of the logarithm of a cost over its limit


class Beliefs(nn.Module):
    """Passes its input on, and draws the design for the layers after it. In eval mode that is the likeliest."""

    drawn: Decisions[Tensor]

    def __init__(self, choices: Choices, gain: float) -> None:
        super().__init__()
        self.choices, self._gain = choices, gain
        self.values = nn.Parameter(torch.zeros(sum(choices.sizes)))

    def logits(self) -> Sequence[Tensor]:
        """Return those of each decision."""
        return (self._gain * self.values).split(self.choices.sizes)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            drawn = [functional.gumbel_softmax(each, hard=True) for each in self.logits()]
        else:
            drawn = [functional.one_hot(each.argmax(), len(each)).float() for each in self.logits()]
        self.drawn = self.choices.named(drawn)
        return x

    def mask(self, entry: int, channels: int) -> Tensor:
        """Return 1 for each channel that the drawn design has."""
        shares = self.drawn.widths[entry]
        is_inside = torch.arange(channels, device=shares.device) < shares.new_tensor(self.choices.rungs[entry])[:, None]
        own, block = (shares[:, None] * is_inside).sum(0), self.choices.space.blocks.get(entry)
        # Whether the block is there gets its gradient at the block's output.
        return self.mask(block.source, channels).lerp(own, self.drawn.kept[entry][1].detach()) if block else own


class _Drawn(torch.autograd.Function):
    """The sum of the `shares` times their options, where the first argument is the option whose share is 1."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, taken: Tensor, shares: Tensor, *options: Tensor) -> Tensor:
        ctx.save_for_backward(*options)
        return taken.view_as(taken)

    @staticmethod
    def backward(ctx: torch.autograd.function.BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
        options = ctx.saved_tensors
        return grad, torch.stack([(grad * option).sum() for option in options]).float(), *[None] * len(options)


class _Rounding(nn.Module):
    """Rounds to the drawn levels. Each scale is the best for a Gaussian of the tensor's own root mean square."""

    def __init__(self, names: Sequence[str], signed: bool, by_filter: bool) -> None:
        super().__init__()
        self._by_filter, self._scales = by_filter, [_usual_scale(name, signed) for name in names]
        # Nothing clips these latent weights, so one past the outer levels must still get its gradient.
        backward = None if by_filter else Noise()
        self.quantizers = nn.ModuleList(Quantizer(name, backward_noise=backward) for name in names)
        for quantizer in self.quantizers:
            assert isinstance(quantizer, Quantizer)
            quantizer._place(torch.ones(()), signed)

    def forward(self, x: Tensor, shares: Tensor) -> Tensor:
        axes = tuple(range(1 if self._by_filter else 0, x.dim()))
        size = torch.linalg.vector_norm(x.detach(), dim=axes, keepdim=self._by_filter)
        size = (size * (size.numel() / x.numel()) ** 0.5).clamp(min=1e-12)
        taken, options = int(shares.argmax()), []
        for at, (quantizer, scale) in enumerate(zip(self.quantizers, self._scales, strict=True)):
            assert isinstance(quantizer, Quantizer)
            options.append(quantizer.stair(x if at == taken else x.detach(), scale * size) * (scale * size))
        drawn: Tensor = _Drawn.apply(options[taken], shares, *(option.detach() for option in options))
        return drawn.to(x.dtype)


@cache
def _usual_scale(levels: str, signed: bool) -> float:
    values = torch.randn(4096, generator=torch.Generator().manual_seed(0))
    values = values if signed else values.relu()
    scale = float(input_step(values, levels, signed, None)[0] / values.square().mean().sqrt())
    return scale * (2 if grid(levels, signed).high > 100 else 1)  # real tails are longer, and so many levels have room


class _Weights(nn.Module):
    def __init__(self, beliefs: Beliefs, at: int) -> None:
        super().__init__()
        self.rounding = _Rounding(WEIGHTS, signed=True, by_filter=True)
        self._shares = lambda: beliefs.drawn.weights[at]

    def forward(self, weight: Tensor) -> Tensor:
        rounded: Tensor = self.rounding(weight, self._shares())
        return rounded


def _on_input(beliefs: Beliefs, at: int, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    site, x = beliefs.choices.space.sites[at], inputs[0]
    if not site.is_raw:
        x = layer.get_submodule("rounding")(x, beliefs.drawn.activations[at])
    if site.reads is None:
        return x
    axis = x.dim() - 1 if isinstance(layer, nn.Linear) else 1
    mask = beliefs.mask(site.reads, x.shape[axis] // site.inputs_each).repeat_interleave(site.inputs_each)
    return x * mask.to(x.dtype).view(-1, *[1] * (x.dim() - 1 - axis))


def _on_block(beliefs: Beliefs, entry: int, _: nn.Module, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
    x, shares = inputs[0], beliefs.drawn.kept[entry]
    if x.shape != y.shape:
        x = functional.pad(x, (0, 0) * (y.dim() - 2) + (0, y.shape[1] - x.shape[1]))  # only the channels differ
    taken = y if int(shares.argmax()) else x.to(y.dtype)
    drawn: Tensor = _Drawn.apply(taken, shares, x.detach(), y.detach())
    return drawn


def supernet(model: nn.Module, choices: Choices, example: Tensor, gain: float) -> nn.Module:
    """Return a float model of the widest design, changed so that each forward pass runs one sampled design."""
    space, beliefs, signed = choices.space, Beliefs(choices, gain), {}
    layers = [model.get_submodule(site.name) for site in space.sites]
    hooks = [layer.register_forward_pre_hook(lambda m, x: signed.update({m: bool(x[0].min() < 0)})) for layer in layers]
    run_example(model, example)
    beliefs.eval()(example)  # a parametrization is tried out as it is registered
    for at, (layer, hook) in enumerate(zip(layers, hooks, strict=True)):
        hook.remove()
        layer.add_module("rounding", _Rounding(ACTIVATIONS, signed.get(layer, True), False))
        layer.register_forward_pre_hook(partial(_on_input, beliefs, at))
        parametrize.register_parametrization(layer, "weight", _Weights(beliefs, at))
    for entry, block in space.blocks.items():
        model.get_submodule(block.name).register_forward_hook(partial(_on_block, beliefs, entry))
    return nn.Sequential(OrderedDict(beliefs=beliefs, model=model)).train()


class SearchTrainer(Trainer):
    """Its recipe is the widest design's, in float. The loss gains a penalty on the expected cost."""

    def __init__(self, recipe: Recipe, choices: Choices, prices: Prices, team: Team) -> None:
        self._choices, self._prices = choices, prices
        self._expected, self._room = ExpectedCost(choices, prices, team.device), torch.ones(())
        super().__init__(recipe, choices.space.problem, team)

    @property
    def beliefs(self) -> Beliefs:
        beliefs = self.model.get_submodule("beliefs")
        assert isinstance(beliefs, Beliefs)
        return beliefs

    def logits(self) -> list[np.ndarray]:
        """Return those of each decision."""
        return [each.detach().cpu().numpy() for each in self.beliefs.logits()]

    def set_room(self, room: np.ndarray) -> None:
        """Set the most that the layers may be expected to cost."""
        self._room = torch.tensor(room / self._prices.limits, dtype=torch.float32, device=self.team.device)

    def _float_model(self) -> nn.Module:
        example, gain = models.as_tensor(self.problem.sample()[:8]), _TRAVEL / (self.recipe.learning_rate * self.steps)
        return supernet(super()._float_model(), self._choices, example, gain)

    def _loss(self, outputs: Tensor, targets: Tensor, taught: Tensor | None, progress: float) -> Tensor:
        self.beliefs.values.requires_grad_(progress >= _WARM_UP)
        shares = self._choices.named([each.softmax(0) for each in self.beliefs.logits()])
        excess = (self._expected(shares) / self._room).log().relu()
        penalty = _PENALTY * excess.square().sum()
        return super()._loss(outputs, targets, taught, progress) + (penalty - penalty.detach())
