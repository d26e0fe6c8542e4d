"""The program spaces, what each is known to approximate, and the thesis' Table 6.1."""

from typing import NamedTuple

from tritlab.analysis.costs import Family


class Row(NamedTuple):
    """A row of Table 6.1. A cost is the pair of its exponents in N, the set's size, and n, an input's."""

    approximation: str
    reuse: bool
    training: tuple[int, int]
    inference: tuple[int, int]
    simd: bool


TABLE_6_1 = {
    "SVM": Row("high", False, (2, 1), (1, 1), True),
    "DT": Row("low", True, (2, 1), (1, 0), False),
    "RF": Row("high", False, (2, 1), (1, 0), False),
    "ANN": Row("high", True, (1, 1), (0, 2), True),
}

_LAYERS = "yes: its hidden layers can serve a related task"

NETWORK = Family(
    "neural networks of one topology",
    "any continuous function on a compact set, given enough units (Cybenko 1989, Hornik 1991)",
    _LAYERS,
    "ANN",
)
QUANTISED_NETWORK = Family(
    "quantized neural networks of one topology",
    "any Lipschitz function on a cube, with units exponential in its dimension (Spallanzani, Theorem 4)",
    _LAYERS,
    "ANN",
)
LINEAR = Family("affine functions", "affine functions and flat boundaries only", "no")
QUADRATIC = Family("one Gaussian for each class", "boundaries of the second degree only", "no")
KERNEL = Family(
    "weighted sums of kernels at support vectors", "any function of its kernel's Hilbert space", "no", "SVM"
)
TREE = Family(
    "decision trees",
    "functions that are constant on boxes; smooth ones only coarsely",
    "yes: each subtree is a rule that can be read",
    "DT",
)
FOREST = Family("averages of decision trees", "much in practice; the theory is incomplete", "no", "RF")
BOOSTING = Family("weighted sums of weak learners", "with trees of depth d, sums of functions of d features each", "no")
NEIGHBOURS = Family("votes of the nearest training inputs", "any continuous function, as the set grows", "no")
CENTRES = Family("the nearest of some centres", "convex cells only", "no")
ENSEMBLE = Family("combinations of several estimators", "what its members do, combined", "its members can")
TRANSFORM = Family("a fixed form of transformation", "nothing by itself", "yes: before another estimator")
FINGERPRINTS = Family(
    "one point cloud for each class and level, on bags",
    "classes of bags that differ in their clouds; no density theorem is known",
    "no",
)
