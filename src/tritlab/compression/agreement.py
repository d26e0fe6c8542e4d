"""How well a compressed model agrees with its teacher on held-out inputs, in figures that a user can judge."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.compression.distance import divergence
from tritlab.compression.running import handled, outputs_of
from tritlab.compression.samples import count
from tritlab.compression.subject import Subject

_POOR_CLASSES = 0.75  # of the agreement beyond chance
_POOR_ERROR = 0.5
_POOR_DIVERGENCE = 0.4  # at which the perplexity is about half as high again
_FEW = 30


@dataclass(frozen=True)
class Agreement:
    """How closely the model's first output matches the teacher's."""

    inputs: int
    error: float  # the root mean square error, over the standard deviation of the teacher's values
    cosine: float  # the mean cosine similarity of the two outputs for an input
    same_class: float | None  # the share of inputs, or of tokens, with the same top class. None without class scores
    is_poor: bool
    divergence: float | None = None  # of a language model, in nats for each token

    def verdict(self) -> str:
        """Return the result in words."""
        found = f"its outputs are off by {self.error:.0%} of their spread"
        if self.divergence is not None:
            lost = f"its divergence is {self.divergence:.3f} nats a token"
            found = f"it gives the original's next token for {self.same_class:.0%}, and {lost}"
        elif self.same_class is not None:
            found = f"it gives the original's class for {self.same_class:.0%}, and {found}"
        noun = "inputs" if self.inputs > 1 else "input"
        found = f"On {self.inputs:,} held-out {noun}, {found}."
        if self.is_poor:
            return f"The compressed model is poor. {found} Allow more bits or more steps, or give more inputs."
        if self.inputs < _FEW and self.divergence is None:
            return f"{found} That is too few to judge by: give more inputs."
        return found


@torch.no_grad()
def agreement(subject: Subject, student: nn.Module) -> Agreement:
    """Compare the student, as it will be compiled, with the teacher."""
    if subject.wiring.is_language:
        return _of_language(subject, student)
    ours, theirs = list[Tensor](), list[Tensor]()
    for batch in subject.held_out.batches(subject.batch_size):
        ours += outputs_of(student, batch)[0].reshape(count(batch), -1)
        with handled(subject.teacher):
            theirs += outputs_of(subject.teacher, batch)[0].reshape(count(batch), -1)
    y, truth = torch.cat(ours).double(), torch.cat(theirs).double()
    error = float(functional.mse_loss(y, truth) / (truth.var(correction=0) or 1)) ** 0.5
    pairs = list(zip(ours, theirs, strict=True))
    cosine = sum(float(functional.cosine_similarity(a, b, dim=0)) for a, b in pairs) / len(pairs)
    if not subject.wiring.are_scores[0]:
        return Agreement(len(pairs), error, cosine, None, not error <= _POOR_ERROR)
    same = sum(bool(a.argmax() == b.argmax()) for a, b in pairs) / len(pairs)
    chance = 1 / len(theirs[0])
    is_poor = not error <= _POOR_ERROR or (same - chance) / (1 - chance) < _POOR_CLASSES
    return Agreement(len(pairs), error, cosine, same, is_poor)


def _of_language(subject: Subject, student: nn.Module) -> Agreement:
    """The scores of all held-out tokens would fill the memory, so each batch gives its means."""
    means, counts = [], []
    for batch in subject.held_out.batches(subject.batch_size):
        ours = outputs_of(student, batch)[0].flatten(0, 1)
        with handled(subject.teacher):
            theirs = outputs_of(subject.teacher, batch)[0].flatten(0, 1)
        ours, theirs = (y - y.mean(1, keepdim=True) for y in (ours, theirs))
        figures = (
            functional.mse_loss(ours, theirs),
            theirs.var(correction=0),
            functional.cosine_similarity(ours, theirs).mean(),
            (ours.argmax(1) == theirs.argmax(1)).float().mean(),
            divergence(ours, theirs),
        )
        means.append([float(figure) for figure in figures])
        counts.append(len(ours))
    error, variance, cosine, same, lost = np.average(means, axis=0, weights=counts).tolist()
    relative_error = (error / (variance or 1)) ** 0.5
    return Agreement(len(subject.held_out), relative_error, cosine, same, not lost <= _POOR_DIVERGENCE, lost)
