"""The default last stage: attention over stretches of the track, for a score that has an order.

A query vector finds a window by its content, and so cannot tell one corner from another. Here each of a few heads
attends to places instead: to one signal's mean over one stretch, of any length. With tens of laps and thousands of
such places, gradient descent on the attention would fit noise. But a head that believes in a single place has an exact
posterior, which is a softmax of the places' log Bayes factors. The noise's size is integrated out of those, so they
hold for a dozen laps. Another head is added only while what is left of the score has evidence for one.

A score may instead be earned a little everywhere, and heads would then stake too much on one place. So their weights
are blended with those of a ridge regression on all windows, in the proportion that does best on held-out laps.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp, softmax
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from tritlab.laps.drivers import means_by
from tritlab.laps.stages import WINDOW

_HEADS = 5
_LEAST_EVIDENCE = 1.5  # in natural log odds, for one more head
_EFFECT = 100  # Zellner's g: the prior variance of an effect, over that of its estimate
_INNER_FOLDS = 5
_FEW_LAPS = 14
# A signal that hardly varied in training must not get a weight so large that a new lap's wobble decides the score.
_LEAST_SPREAD = 0.03


class Deviation(nn.Module):
    """How far each value of a sequence lies from what laps usually have at that place.

    The measure is asinh((x - median) / spread): linear for ordinary laps, and logarithmic for a spin.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(length, width))
        self.register_buffer("spread", torch.ones(length, width))

    def forward(self, sequences: Tensor) -> Tensor:
        """Return the deviations of (laps, length, width)."""
        return torch.asinh((sequences - self.centre) / self.spread)

    def learn(self, sequences: Tensor) -> None:
        """Find the usual values. The spread has a floor, since a pedal is at its stop in every lap at most places.

        It is averaged over a tenth of the track, or a place where laps differ most would be scaled down the most.
        """
        values = sequences.numpy()
        centre = np.median(values, axis=0)
        spread = np.quantile(np.abs(values - centre), 0.75, axis=0) + 0.01 * values.std(axis=(0, 1)) + 1e-6
        spread = uniform_filter1d(spread, len(spread) // 10 | 1, axis=0, mode="wrap")
        self.centre.copy_(torch.from_numpy(centre))
        self.spread.copy_(torch.from_numpy(spread))


def stretches(windows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix whose rows weigh the windows, and their prior: alike for every length.

    A row is the mean over a stretch. A short one has a second row, less the mean on both sides, which no drift moves.
    """
    rows, prior, at = [], [], np.arange(windows)
    for length in np.unique(np.geomspace(1, windows, 10).round().astype(int)):
        starts = np.unique([*range(0, windows - length, max(length // 4, 1)), windows - length])
        for start in starts:
            inside = (at >= start) & (at < start + length)
            sides = (at >= start - length) & (at < start + 2 * length) & ~inside
            own = [inside / length]
            if 6 * length <= windows:
                own.append(inside / length - sides / sides.sum())
            rows += own
            prior += [1 / len(starts)] * len(own)
    return np.array(rows), np.array(prior) / sum(prior)


@dataclass(frozen=True)
class Places:
    """Each signal over each stretch, in each lap."""

    rows: np.ndarray  # (stretches, windows)
    values: np.ndarray  # (laps, stretches × signals), centred
    log_prior: np.ndarray

    @classmethod
    def of(cls, signals: np.ndarray, odds: np.ndarray) -> "Places":
        """Take centred `signals` of (laps, windows, signals), and the prior `odds` of each signal."""
        rows, prior = stretches(signals.shape[1])
        return cls(rows, (rows @ signals).reshape(len(signals), -1), np.log(np.outer(prior, odds / odds.sum())).ravel())

    def judge(self, targets: np.ndarray, fitted: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return each place's log prior plus log Bayes factor, and its slope, for centred targets of (..., laps).

        `fitted` counts the numbers that have been taken out of them, the mean included.
        """
        freedom, products = len(self.values) - fitted, targets @ self.values
        slopes = products / (np.sum(self.values**2, axis=0) + len(self.values) * _LEAST_SPREAD**2)
        unexplained = 1 - slopes * products / (np.sum(targets**2, axis=-1, keepdims=True) + 1e-300)
        factors = (freedom - 1) / 2 * np.log1p(_EFFECT) - freedom / 2 * np.log1p(_EFFECT * unexplained)
        return self.log_prior + factors, slopes


def attend(signals: np.ndarray, target: np.ndarray, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Explain `target` by centred `signals` (laps, windows, signals), given the prior `odds` of each signal.

    Return the weight of each window and signal, and the attention on each window, by the size of the heads' effects.
    """
    count, windows, width = signals.shape
    if not np.ptp(target):
        return np.zeros((windows, width)), np.full(windows, 1 / windows)
    places, target = Places.of(signals, odds), target - target.mean()
    effects: list[np.ndarray] = []
    attention: list[np.ndarray] = []
    rest, residual = places, target
    for head in range(max(1, min(_HEADS, count // 6))):
        log_odds, slopes = rest.judge(residual, head + 1)
        if head and logsumexp(log_odds) < _LEAST_EVIDENCE:
            break
        attention.append(softmax(log_odds))
        effects.append(attention[-1] * slopes)
        fit = rest.values @ effects[-1]
        fit /= np.linalg.norm(fit) or 1
        rest = replace(rest, values=rest.values - np.outer(fit, fit @ rest.values))
        residual = residual - fit * (fit @ residual)
    # Each head was found without those after it, so several are weighed again together.
    fits = places.values @ np.transpose(effects)
    gains = np.linalg.lstsq(fits, target, rcond=None)[0] if len(effects) > 1 else np.ones(1)
    sizes = np.abs(gains) * fits.std(axis=0) + 1e-300
    on_windows = (sizes @ attention).reshape(-1, width).sum(axis=1) @ places.rows.clip(0)
    return places.rows.T @ (gains @ effects).reshape(-1, width), on_windows / on_windows.sum()


def without_drivers(
    signals: np.ndarray, targets: np.ndarray, odds: np.ndarray, drivers: np.ndarray
) -> list[np.ndarray]:
    """Take each driver's means out of both, as far as makes a cause clearest: wholly, by half, or not at all.

    Drivers who score alike may yet drive differently, and then their means are evidence too.
    """

    def evidence(own: list[np.ndarray], fitted: int) -> float:
        places = Places.of(own[0] - own[0].mean(axis=0), odds)
        return float(logsumexp(places.judge(own[1][:, 0] - own[1].mean(), fitted)[0]))

    means = [means_by(values, drivers) for values in (signals, targets)]
    choices = {share: [signals - share * means[0], targets - share * means[1]] for share in (1, 0.5, 0)}
    return choices[max(choices, key=lambda share: evidence(choices[share], 1 + round(share * drivers.max())))]


def spread_out(signals: np.ndarray, target: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return the weights of a ridge regression on centred `signals`, penalised for the least leave-one-out error."""
    gain = np.sqrt(odds / (np.mean(signals**2, axis=0) + _LEAST_SPREAD**2))
    rows = (signals * gain).reshape(len(signals), -1)
    if not np.ptp(target):
        return np.zeros_like(gain)
    return gain * RidgeCV(rows.shape[1] * np.logspace(-2, 1.5, 8)).fit(rows, target).coef_.reshape(gain.shape)


class StretchClassifier(nn.Module):
    """Estimate a point on the score's scale. A value's probability falls as a Gaussian of its distance from that.

    A window's signals are the compressed trajectory, and each channel's level and unrest. The latter two pass by the
    first stages, whose narrow latent space cannot tell one channel from another that moves with it.
    """

    points: Tensor
    weight: Tensor
    bias: Tensor
    attention: Tensor
    variance: Tensor

    def __init__(self, windows: int, width: int, channels: int, points: np.ndarray) -> None:
        super().__init__()
        self.deviation = Deviation(windows, width)
        self.register_buffer("points", torch.tensor(points, dtype=torch.float32), persistent=False)
        self.register_buffer("weight", torch.zeros(windows, width + 2 * channels, points.shape[1]))
        self.register_buffer("bias", torch.zeros(points.shape[1]))
        self.register_buffer("attention", torch.zeros(windows))
        self.register_buffer("variance", torch.ones(()))

    def forward(self, compressed: Tensor, level: Tensor, unrest: Tensor) -> Tensor:
        """Return the estimated score, as a point of its scale."""
        return self._signals(compressed, level, unrest).flatten(1) @ self.weight.flatten(0, 1) + self.bias

    def logits(self, compressed: Tensor, level: Tensor, unrest: Tensor, offsets: Tensor) -> Tensor:
        """Return the log probability of each value, up to a constant. `offsets` are those of each lap's driver."""
        estimates = self(compressed, level, unrest) + offsets[:, None]
        return -(estimates[:, None] - self.points).square().sum(dim=-1) / (2 * self.variance)

    def weights(self, compressed: Tensor) -> Tensor:
        """Return the attention on each window, which is the same for every lap."""
        return self.attention.expand(len(compressed), -1)

    def learn(
        self, compressed: Tensor, level: Tensor, unrest: Tensor, labels: Tensor, drivers: np.ndarray | None
    ) -> None:
        """Fit the weights. The blend and the Gaussian's variance come from laps that are held out in turn."""
        self.deviation.learn(compressed)
        signals = self._signals(compressed, level, unrest).double().numpy()
        targets = self.points[labels].double().numpy()
        # Where the evidence is even, a channel's level is the plainest explanation.
        odds = np.repeat([0.25, 1.0, 0.25], [compressed.shape[-1], level.shape[-1], unrest.shape[-1]])
        if drivers is not None:
            signals, targets = without_drivers(signals, targets, odds, drivers)

        def fit(laps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Return the weights and biases of the heads and of the ridge, and the heads' attention."""
            centre = signals[laps].mean(axis=0)
            heads = [attend(signals[laps] - centre, target, odds) for target in targets[laps].T]
            ridge = [spread_out(signals[laps] - centre, target, odds) for target in targets[laps].T]
            weights = np.moveaxis(np.array([[weight for weight, _ in heads], ridge]), (0, 1), (2, 3))
            biases = targets[laps].mean(axis=0) - np.tensordot(centre, weights)
            return weights, biases, np.mean([attention for _, attention in heads], axis=0)

        folds = np.argsort(np.argsort(labels.numpy(), kind="stable")) % _INNER_FOLDS
        errors = np.zeros((len(targets), 2, targets.shape[1]))
        for fold in np.unique(folds):
            weights, biases, _ = fit(folds != fold)
            errors[folds == fold] = (
                np.tensordot(signals[folds == fold], weights) + biases - targets[folds == fold, None]
            )
        # With few laps the ridge errs least by saying nothing, so the heads always keep a share.
        least = min(_FEW_LAPS / len(targets), 1) ** 2 / 2
        blends = np.linspace([1, 0], [least, 1 - least], 21)
        squares = np.mean((blends @ errors) ** 2, axis=(0, 2))
        blend = blends[squares.argmin()]
        self.variance.fill_(max(squares.min(), 1e-3 * targets.var(axis=0).mean()))
        weights, biases, attention = fit(folds >= 0)
        self.weight.copy_(torch.from_numpy(blend @ weights))
        self.bias.copy_(torch.from_numpy(blend @ biases))
        self.attention.copy_(torch.from_numpy(blend[0] * attention + blend[1] / len(attention)))

    def _signals(self, compressed: Tensor, level: Tensor, unrest: Tensor) -> Tensor:
        return torch.cat([self.deviation(compressed), level.unflatten(1, (-1, WINDOW)).mean(dim=2), unrest], dim=-1)
