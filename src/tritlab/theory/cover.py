"""Cover's theorem: how many ways of splitting points in two a surface can make, and whether it makes a given one."""

import numpy as np
from numpy.typing import ArrayLike

from tritlab.errors import Error, InputError, unknown
from tritlab.theory.arguments import numbers, whole

SURFACES = ("linear", "spherical", "quadratic")

_MARGIN = 1e-9
_MAX_ENTRIES = 10**8


def cover_count(points: int, dim: int, *, bias: bool = False) -> int:
    """Return how many of the 2^points dichotomies of points in general position a hyperplane makes.

    Through the origin that is `2 sum(binom(points - 1, k) for k < dim)`. A bias counts as one more dimension.
    """
    points, free = whole("points", points), whole("dim", dim, 0) + bool(bias)
    if free >= points:
        return int(2**points)
    total, binomial = 0, 1
    for k in range(free):
        total += binomial
        binomial = binomial * (points - 1 - k) // (k + 1)
    return 2 * total


def cover_probability(points: int, dim: int, *, bias: bool = False) -> float:
    """Return `cover_count` / 2^points: the chance that points with random labels are separable."""
    from scipy import special

    # That is the chance of fewer than `free` heads in points - 1 tosses, which needs no huge integers.
    points, free = whole("points", points), whole("dim", dim, 0) + bool(bias)
    return float(special.betainc(points - free, free, 0.5)) if 0 < free < points else float(free > 0)


def separable(x: ArrayLike, y: ArrayLike, surface: str = "linear", *, bias: bool = True) -> bool:
    """Tell whether a surface has one class strictly on each side, by linear programming.

    Args:
        x: the points, of shape (N, dim). A gap below about 1e-9 of their spread counts as none.
        y: a label for each point, of at most two classes.
        surface: "linear", "spherical" (a sphere or a plane) or "quadratic".
        bias: False makes the surface pass through the origin.
    """
    from scipy import linalg, optimize

    points, labels = numbers("x", x), np.asarray(y)
    if points.ndim != 2 or not points.size or labels.shape != (len(points),):
        raise InputError(f"x must have the shape (N, dim) and y the shape (N,), not {points.shape} and {labels.shape}.")
    classes = set(labels.tolist())
    if len(classes) > 2 or any(label != label for label in classes):
        raise InputError(f"y must hold two classes and no NaN, but has {len(classes)} different values.")
    features = _features(points, surface, bias)
    # Neither a point's length nor the basis of the features changes the answer, and the solver prefers them even.
    basis = linalg.orth(_unit(_unit(features, axis=0), axis=1), rcond=1e-12)
    if not features.any(axis=1).all():
        return False
    signed = _unit(basis, axis=1) * np.where(labels == labels[0], 1, -1)[:, None]
    # The largest t with signed @ w >= t and |w| <= 1. Unlike a bare test of feasibility, it always has an answer.
    result = optimize.linprog(
        np.r_[np.zeros(basis.shape[1]), -1],
        A_ub=np.c_[-signed, np.ones(len(signed))],
        b_ub=np.zeros(len(signed)),
        bounds=(-1, 1),
        options={"primal_feasibility_tolerance": _MARGIN / 10, "dual_feasibility_tolerance": _MARGIN / 10},
    )
    if not result.success:
        raise Error(f"the linear program was not solved: {result.message}")
    return bool((signed @ result.x[:-1]).min() > _MARGIN)


def free_parameters(dim: int, surface: str) -> int:
    """Return the dimension in which a surface is a hyperplane, without its bias."""
    if surface not in SURFACES:
        raise unknown("surface", surface, SURFACES)
    return dim + {"linear": 0, "spherical": 1, "quadratic": dim * (dim + 1) // 2}[surface]


def separable_share(points: int, dim: int, surface: str, bias: bool, trials: int, rng: np.random.Generator) -> float:
    """Return the share of Gaussian clouds with random labels that are separable."""
    clouds = ((rng.normal(size=(points, dim)), rng.integers(2, size=points)) for _ in range(trials))
    return sum(separable(x, y, surface, bias=bias) for x, y in clouds) / trials


def radial_features(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return exp(-|x - t|^2) for each point x and centre t."""
    return np.exp(-((x[:, None] - centres) ** 2).sum(axis=-1))


def _features(x: np.ndarray, surface: str, bias: bool) -> np.ndarray:
    columns = free_parameters(x.shape[1], surface)
    if len(x) * columns > _MAX_ENTRIES:
        raise InputError(f"a {surface} surface has {columns:,} parameters here: too many for {len(x):,} points.")
    if bias:
        x = x - np.median(x, axis=0)
    x = x / (np.abs(x).max() or 1)
    parts = [x, np.ones((len(x), int(bias)))]
    if surface == "spherical":
        parts.append((x**2).sum(axis=1, keepdims=True))
    elif surface == "quadratic":
        i, j = np.triu_indices(x.shape[1])
        parts.append(x[:, i] * x[:, j])
    return np.hstack(parts)


def _unit(matrix: np.ndarray, axis: int) -> np.ndarray:
    largest = np.abs(matrix).max(axis=axis, keepdims=True, initial=0)
    return matrix / np.where(largest > 0, largest, 1)
