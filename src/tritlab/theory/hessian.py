"""The Hessian of a model's loss, known only through its products with vectors."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, cg, eigsh
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from tritlab.errors import Error, InputError
from tritlab.theory.arguments import numbers, positive, whole
from tritlab.theory.subject import flat_gradient, move, subject, trainable

_DENSE = 64  # up to this size, iterating would take more products than there are columns


class Trace(NamedTuple):
    """An estimate of the trace, and its standard error."""

    value: float
    error: float


class Spectrum(NamedTuple):
    """Points on the axis of eigenvalues, in rising order, and the share of all eigenvalues that each stands for."""

    values: np.ndarray
    shares: np.ndarray


class NewtonStep(NamedTuple):
    """A copy of the model after the step, the damping that the step took, and the loss on either side."""

    model: nn.Module
    damping: float
    loss_before: float
    loss_after: float


class _NotPositiveError(Exception):
    """The damped Hessian curves downwards somewhere."""


class Hessian:
    """The second derivatives of a loss in a model's trainable parameters, in eval mode.

    `hessian @ vector` costs two backward passes, and no matrix is formed. A vector holds the parameters in the order
    of `model.parameters()`; `size` is their number, and `products` counts the products made so far.

    Args:
        model: any module. The Hessian is that of a copy, made now.
        loss: maps (outputs, targets) to the mean over a batch, as `torch.nn.functional.cross_entropy` does.
        x: the examples.
        y: their targets.
        batch_size: the number of examples in memory at once.
    """

    size: int
    products: int

    @torch.inference_mode(False)
    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        x: Tensor | np.ndarray,
        y: Tensor | np.ndarray,
        *,
        batch_size: int = 250,
    ) -> None:
        self._model, self._x = subject(model, x)
        self._modes = [module.training for module in self._model.modules()]
        self._model.eval()
        self._parameters = trainable(self._model)
        try:
            self._y = y.detach().clone() if isinstance(y, Tensor) else torch.tensor(np.asarray(y))
        except (TypeError, ValueError) as error:
            raise InputError("the targets must be one array of numbers, such as class indices.") from error
        if self._y.shape[:1] != self._x.shape[:1]:
            raise InputError(f"there are {len(self._x):,} examples, but targets of shape {tuple(self._y.shape)}.")
        self._y = self._y.to(self._parameters[0].dtype if self._y.is_floating_point() else torch.int64)
        self._y = self._y.to(self._x.device)
        self._loss, self._batch_size = loss, whole("batch_size", batch_size)
        self.size = sum(parameter.numel() for parameter in self._parameters)
        self.products = 0
        self._loss_now = self._mean_loss(self._model)
        if not np.isfinite(self._loss_now):
            raise InputError(f"the loss is {self._loss_now} on these examples, so it has no curvature.")

    @torch.inference_mode(False)
    def __matmul__(self, vector: Tensor | np.ndarray) -> np.ndarray:
        v = torch.from_numpy(numbers("the vector", vector)).to(self._parameters[0].dtype).to(self._x.device)
        if v.shape != (self.size,):
            raise InputError(f"the vector must have the shape ({self.size},), not {tuple(v.shape)}.")
        self.products += 1
        return self._summed(lambda loss: flat_gradient(loss, self._parameters, again=True) @ v)

    def eigenvalues(self, count: int = 5, *, smallest: bool = False, tolerance: float = 1e-3) -> np.ndarray:
        """Return the `count` largest eigenvalues in falling order, or the smallest in rising order.

        The error is below `tolerance` times the eigenvalue, plus a floor: that share of the Hessian's norm for the
        smallest, which crowd around 0, and a hundredth of it for the largest.
        """
        if whole("count", count) > self.size:
            raise InputError(f"there are only {self.size} eigenvalues, not {count}.")
        tolerance = positive("tolerance", tolerance)
        sign = -1 if smallest else 1
        if self.size <= max(_DENSE, 2 * count + 1):
            return sign * linalg.eigvalsh([sign * (self @ unit) for unit in np.eye(self.size)])[::-1][:count]
        if not self._norm:
            return np.zeros(count)
        # ARPACK's tolerance is relative, so it would never settle on an eigenvalue of 0.
        shift, rng = self._norm / (1 if smallest else 100), np.random.default_rng(0)
        values, vectors = np.zeros(0), np.zeros((self.size, 0))

        def without_found(v: np.ndarray) -> np.ndarray:
            return sign * (self @ v) + shift * v - vectors @ ((values + self._norm) * (v @ vectors))

        # One Krylov space holds a repeated eigenvalue once. So search again, until nothing larger is left.
        while True:
            wanted = 1 if len(values) else count
            start = rng.normal(size=self.size)
            space = min(self.size, max(3 * wanted + 5, 20 if smallest else 12))
            try:
                found, basis = eigsh(
                    self._operator(without_found), wanted, which="LA", v0=start, ncv=space, tol=tolerance
                )
            except ArpackNoConvergence as error:
                raise Error(f"the eigenvalues did not settle to a tolerance of {tolerance:g}. Raise it.") from error
            if len(values) and found[0] <= np.sort(values)[-count] + tolerance * abs(found[0]):
                return sign * (np.sort(values)[::-1][:count] - shift)
            values, vectors = np.r_[values, found], np.c_[vectors, basis]
            if count == 1:
                return sign * (values - shift)

    def trace(self, probes: int = 30) -> Trace:
        """Return Hutchinson's estimate: the mean of v'Hv over vectors of random signs."""
        samples = [v @ (self @ v) for v in self._probes(whole("probes", probes, 2))]
        return Trace(float(np.mean(samples)), float(np.std(samples, ddof=1) / np.sqrt(probes)))

    def spectrum(self, steps: int = 40, probes: int = 3) -> Spectrum:
        """Return the distribution of all eigenvalues, by Lanczos quadrature from random vectors."""
        runs = [self._quadrature(v, whole("steps", steps)) for v in self._probes(whole("probes", probes))]
        values, shares = np.concatenate(runs, axis=1)
        return Spectrum(np.sort(values), shares[values.argsort()] / probes)

    @torch.inference_mode(False)
    def newton_step(self, damping: float = 1e-2) -> NewtonStep:
        """Move a copy of the model by `-(H + damping I)^-1 g`, which conjugate gradients solve for.

        The damping is raised fourfold until they meet no negative curvature, and the loss does not rise.
        """
        damping = positive("damping", damping, or_zero=True)
        gradient = self._summed(lambda loss: loss)

        def damped(v: np.ndarray) -> np.ndarray:
            product = self @ v + damping * v
            if v @ product <= 0 and v.any():
                raise _NotPositiveError
            return product

        # A step shrinks with its damping, so in the end the loss stays where it is.
        while True:
            try:
                step, _ = cg(self._operator(damped), -gradient, rtol=1e-5, maxiter=100)
                moved = copy.deepcopy(self._model)
                move(trainable(moved), torch.from_numpy(step))
                if (loss := self._mean_loss(moved)) <= self._loss_now:
                    break
            except _NotPositiveError:
                pass
            damping = 4 * damping if damping else 1e-6 * (self._norm or 1)
            if damping > 1e30:
                raise InputError("no step keeps the loss from rising. Is the model random even in eval mode?")
        for module, training in zip(moved.modules(), self._modes, strict=True):
            module.training = training
        return NewtonStep(moved, damping, self._loss_now, loss)

    @cached_property
    def _norm(self) -> float:
        """Roughly the largest size of an eigenvalue."""
        return float(np.abs(self._quadrature(next(self._probes(1)), 4)[0]).max())

    def _quadrature(self, v: np.ndarray, steps: int) -> np.ndarray:
        """Return the nodes and weights that Lanczos' recurrence gives. It keeps three vectors."""
        v, before = v / np.linalg.norm(v), np.zeros_like(v)
        diagonal, beside = [], [0.0]
        for _ in range(min(steps, self.size)):
            rest = self @ v - beside[-1] * before
            diagonal.append(v @ rest)
            rest -= diagonal[-1] * v
            beside.append(float(np.linalg.norm(rest)))
            if beside[-1] <= 1e-7 * np.abs(diagonal).max():
                break
            before, v = v, rest / beside[-1]
        nodes, vectors = linalg.eigh_tridiagonal(diagonal, beside[1:-1])
        return np.stack([nodes, vectors[0] ** 2])

    def _probes(self, count: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(1)
        return (rng.choice([-1.0, 1.0], self.size) for _ in range(count))

    def _operator(self, product: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
        return LinearOperator((self.size, self.size), matvec=product, dtype=np.float64)

    def _summed(self, scalar: Callable[[Tensor], Tensor]) -> np.ndarray:
        """Return the gradient of `scalar(loss)`, summed over the batches."""
        total = np.zeros(self.size)
        # The fused attention kernels have no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            for loss in self._losses(self._model):
                total += flat_gradient(scalar(loss), self._parameters).cpu().double().numpy()
        if not np.isfinite(total).all():
            raise InputError("the loss has derivatives that are not finite on these examples.")
        return total

    def _mean_loss(self, model: nn.Module) -> float:
        with torch.no_grad():
            return sum(map(float, self._losses(model)))

    def _losses(self, model: nn.Module) -> Iterator[Tensor]:
        """Yield each batch's part of the mean loss."""
        for x, y in zip(self._x.split(self._batch_size), self._y.split(self._batch_size), strict=True):
            try:
                loss = self._loss(model(x.clone()), y)
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise InputError(f"the loss fails on the model's outputs and these targets: {error}") from error
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                raise InputError("the loss must return one number, as a tensor: its mean over the batch.")
            yield loss.sum() * (len(x) / len(self._x))
