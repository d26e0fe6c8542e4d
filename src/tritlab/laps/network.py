"""The three stages as one module: two that all kinds of score share, and a classifier for each kind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.laps import names
from tritlab.laps.channels import Layout
from tritlab.laps.scales import Scale
from tritlab.laps.stages import WINDOW, Analyser, Condenser, TrajectoryClassifier, intrinsic_dimension
from tritlab.laps.stretches import Deviation, StretchClassifier
from tritlab.laps.training import Preset

Classifier = TrajectoryClassifier | StretchClassifier


class Inputs(NamedTuple):
    """Three views of some laps. Each value comes from one channel at one waypoint, or in one window.

    Attributes:
        states: standardised, (laps, waypoints, states).
        level: each channel's deviation from the usual lap, (laps, waypoints, channels).
        unrest: the mean change of the level from one waypoint to the next, (laps, windows, channels).
    """

    states: Tensor
    level: Tensor
    unrest: Tensor


class Network(nn.Module):
    """The whole model. The `usual_` buffers are the training laps' mean inputs, which attributions start from."""

    mean: Tensor
    std: Tensor
    usual_states: Tensor
    usual_level: Tensor
    usual_unrest: Tensor

    def __init__(self, layout: Layout, scales: Sequence[Scale], width: int, preset: Preset) -> None:
        super().__init__()
        channels, windows = len(layout.channels), layout.waypoints // WINDOW
        self.states, self.width = layout.states, width
        self.register_buffer("mean", torch.zeros(channels, dtype=torch.float64))
        self.register_buffer("std", torch.ones(channels, dtype=torch.float64))
        self.register_buffer("usual_states", torch.zeros(1, layout.waypoints, len(self.states)))
        self.register_buffer("usual_level", torch.zeros(1, layout.waypoints, channels))
        self.register_buffer("usual_unrest", torch.zeros(1, windows, channels))
        self.deviation = Deviation(layout.waypoints, channels)
        self.condenser = Condenser(len(self.states), width)
        self.analyser = Analyser(width, _control_mix(layout).shape[1] or width)
        self.classifiers = nn.ModuleList(
            TrajectoryClassifier(width, scale.points)
            if preset.classifier
            else StretchClassifier(windows, width, channels, scale.points)
            for scale in scales
        )
        # float32, whatever torch's default type is. The raw values keep float64, since an offset can dwarf their range.
        self.float()
        self.mean, self.std = self.mean.double(), self.std.double()

    @classmethod
    @torch.no_grad()
    def trained(
        cls,
        laps: np.ndarray,
        labels: np.ndarray,
        drivers: list[np.ndarray | None],
        layout: Layout,
        scales: Sequence[Scale],
        preset: Preset,
        seed: int,
        stages: "Network | None" = None,
    ) -> "Network":
        """Train each stage on the one before, or take the first two from `stages`.

        `labels` is (laps, kinds of score), with -1 where a lap has none. `drivers` has, for each kind, None or a number
        for each lap that has such a score.
        """
        rng = np.random.default_rng(seed)
        if stages:
            mean, std = stages.mean.numpy().copy(), stages.std.numpy().copy()
        else:
            mean = laps.mean(axis=(0, 1))
            std = np.where(np.ptp(laps, axis=(0, 1)) > 0, laps.std(axis=(0, 1)), 1)
        standard = ((laps - mean) / std).astype(np.float32)
        points = standard[..., layout.states].reshape(-1, len(layout.states))
        most = max(len(layout.states) - 1, 1)
        width = stages.width if stages else int(np.clip(round(intrinsic_dimension(points, rng)), 1, most))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = cls(layout, scales, width, preset)
        network.mean, network.std = torch.from_numpy(mean), torch.from_numpy(std)
        network.deviation.learn(torch.from_numpy(standard))
        inputs = network.inputs(laps)
        for usual, view in zip(network.usual, inputs, strict=True):
            usual.copy_(view.mean(dim=0))

        if stages:
            network.condenser.load_state_dict(stages.condenser.state_dict())
            network.analyser.load_state_dict(stages.analyser.state_dict())
        else:
            network.condenser.learn(points, preset.condenser, rng)
            condensed = network.condenser(inputs.states)
            # Without controls, what remains for a driver to anticipate is the car's next state.
            controls = _controls(laps, layout) if layout.controls else condensed
            network.analyser.learn(condensed, controls, preset.analyser, rng)
        compressed = network.analyser(network.condenser(inputs.states))
        for kind, column in enumerate(torch.from_numpy(labels).T):
            classifier, known = network.classifier(kind), column >= 0
            if isinstance(classifier, StretchClassifier):
                classifier.learn(
                    compressed[known], inputs.level[known], inputs.unrest[known], column[known], drivers[kind]
                )
            elif preset.classifier:
                classifier.learn(compressed[known], column[known], preset.classifier, rng)
        return network

    @property
    def usual(self) -> Inputs:
        """The inputs of the average training lap."""
        return Inputs(self.usual_states, self.usual_level, self.usual_unrest)

    def classifier(self, kind: int) -> Classifier:
        """Return the last stage for one kind of score."""
        found = self.classifiers[kind]
        assert isinstance(found, Classifier)
        return found

    def inputs(self, laps: np.ndarray) -> Inputs:
        """Return the views of (laps, waypoints, channels)."""
        standard = ((torch.tensor(laps) - self.mean) / self.std).float()
        level = self.deviation(standard)
        return Inputs(standard[..., self.states], level, level.unflatten(1, (-1, WINDOW)).diff(dim=2).abs().mean(dim=2))

    def forward(self, inputs: Inputs, kind: int) -> Tensor:
        """Return the estimated score, as a point of its scale."""
        return self.classifier(kind)(self.analyser(self.condenser(inputs.states)), inputs.level, inputs.unrest)

    @torch.no_grad()
    def probabilities(self, laps: np.ndarray, kind: int, offsets: np.ndarray) -> np.ndarray:
        """Return the probability of each value of a score, given the offset of each lap's driver."""
        states, level, unrest = self.inputs(laps)
        logits = self.classifier(kind).logits(
            self.analyser(self.condenser(states)), level, unrest, torch.tensor(offsets).float()
        )
        return torch.softmax(logits.double(), dim=-1).numpy()


def _control_mix(layout: Layout) -> np.ndarray:
    """Return the matrix from channels to the predictor's targets. As in the thesis, throttle less brake is one."""
    mix = {name: np.eye(1, len(layout.channels), layout.channels.index(name))[0] for name in layout.controls}
    throttle, brake = names.pedal("throttle", mix), names.pedal("brake", mix)
    if throttle and brake and throttle != brake:
        mix[throttle] -= mix.pop(brake)
    return np.reshape(list(mix.values()), (len(mix), len(layout.channels))).T


def _controls(laps: np.ndarray, layout: Layout) -> Tensor:
    """Return the controls, scaled to the range of tanh."""

    def unit_range(values: np.ndarray) -> np.ndarray:
        span = np.ptp(values, axis=(0, 1))
        return (values - values.min(axis=(0, 1))) / np.where(span > 0, span, 1)

    return torch.from_numpy(2 * unit_range(unit_range(laps) @ _control_mix(layout)) - 1).float()
