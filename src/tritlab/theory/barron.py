"""Barron's bounds on a network with one hidden layer of sigmoids, and an experiment to set beside them."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

from tritlab.errors import InputError
from tritlab.theory.arguments import numbers, positive, whole


def barron_constant(samples: ArrayLike, side: float) -> float:
    """Return Barron's constant C_f, the integral of `|omega| |F(omega)|`, of a function sampled on a grid.

    C_f depends on how f goes on outside the grid, and every way gives a valid bound. Repeating the samples and
    mirroring them each make f a finite sum of waves, and the smaller C_f of the two is returned.

    Args:
        samples: f at the centres of equal cells that fill a cube, with an array axis for each dimension.
        side: the length of the cube's edge.
    """
    values, side = numbers("the samples", samples), positive("side", side)
    if not values.ndim or min(values.shape) < 4:
        raise InputError(f"the samples must be a grid of 4 or more points on each axis, not of shape {values.shape}.")
    values -= values.flat[0]  # a constant adds nothing but rounding
    repeated = np.abs(fft.fftn(values, norm="forward")), [2 * n * np.abs(fft.fftfreq(n)) for n in values.shape]
    # A product of cosines is 2^dim waves of equal |omega|. The transform holds one, or half of each axis' pair.
    pairs = math.prod(np.ix_(*[np.where(np.arange(n) > 0, 2, 1) for n in values.shape]))
    mirrored = np.abs(fft.dctn(values, norm="forward")) * pairs, [np.arange(n) for n in values.shape]

    estimates = []
    for amplitudes, half_waves in repeated, mirrored:
        axes = np.ix_(*half_waves)
        terms = amplitudes * np.sqrt(sum(k**2 for k in axes)) * np.pi / side
        is_fine = sum(k > n / 2 for k, n in zip(axes, values.shape, strict=True)) > 0
        estimates.append((float(terms.sum()), float(terms[is_fine].sum())))
    constant, fine = min(estimates)
    if fine > 0.05 * constant:
        warnings.warn(
            f"{fine / constant:.0%} of C_f comes from the upper half of the frequencies, so it holds for these samples "
            "and may grow on a finer grid. f has fine detail or a kink, or is not flat at the cube's faces.",
            stacklevel=2,
        )
    return constant


@dataclass(frozen=True)
class BarronBounds:
    """Barron's bounds for a function whose C_f is `constant`, on a ball of `radius` r in `dim` dimensions.

    Errors are mean squares. Only `approximation` is a strict bound. The others are orders of magnitude, with their
    constant factors set to 1.
    """

    constant: float
    dim: int
    radius: float = 1.0

    def __post_init__(self) -> None:
        positive("the constant", self.constant, or_zero=True)
        whole("dim", self.dim)
        positive("radius", self.radius)

    @property
    def _c(self) -> float:
        """C_f of the same function drawn on the unit ball."""
        return self.radius * self.constant

    def approximation(self, width: int) -> float:
        """Return `(2 r C_f)^2 / m`, the error that some network with m = `width` hidden units reaches."""
        return (2 * self._c) ** 2 / whole("width", width)

    def risk(self, width: int, examples: int) -> float:
        """Return `(r C_f)^2 / m + (m dim / N) log N`: the approximation error plus the estimation error."""
        width, examples = whole("width", width), whole("examples", examples, 2)
        return self._c**2 / width + width * self.dim * math.log(examples) / examples

    def best_width(self, examples: int) -> int:
        """Return the width of least risk, next to `r C_f sqrt(N / (dim log N))` for N examples."""
        examples = whole("examples", examples, 2)
        below = max(1, math.floor(self._c * math.sqrt(examples / (self.dim * math.log(examples)))))
        return min(below, below + 1, key=lambda width: self.risk(width, examples))

    def examples(self, risk: float) -> int:
        """Return the fewest examples N for which the least risk, `2 r C_f sqrt(dim log N / N)`, is at most `risk`."""
        root = 2 * self._c / positive("risk", risk)
        if root > 1e100:
            raise InputError(f"a risk of {risk:g} needs more than 1e200 examples.")
        # N / log N = a has its larger root on the lower branch of Lambert's function, and none below e.
        a = self.dim * root**2
        return 2 if a <= math.e else math.ceil(-a * special.lambertw(-1 / a, -1).real)

    def examples_if_smooth(self, risk: float, smoothness: int = 1) -> float:
        """Return the examples N needed if f is only known to have s derivatives: `N^(-2s / (2s + dim)) = risk`."""
        exponent = -math.log(positive("risk", risk)) * (1 + self.dim / (2 * whole("smoothness", smoothness)))
        return math.exp(max(exponent, 0)) if exponent < 709 else math.inf


def trained_error(x: np.ndarray, y: np.ndarray, width: int) -> float:
    """Return the mean squared error on (x, y) of `width` sigmoids that L-BFGS has fitted to them."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    x, spread = (x - x.mean(axis=0)) / x.std(), y.std() or 1.0
    target = (y - y.mean()) / spread
    network = MLPRegressor(
        hidden_layer_sizes=[width], activation="logistic", solver="lbfgs", alpha=0, max_iter=600, tol=0, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        # Inputs of a few units put the first sigmoids' bends inside the cube, where they can start to learn.
        network.fit(4 * x, target)
    return float(np.mean((network.predict(4 * x) - target) ** 2) * spread**2)
