"""A classifier's curvature, and what pruning costs it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from tritlab import disk, store
from tritlab.data import sets
from tritlab.data.references import resolve
from tritlab.data.split import Split
from tritlab.errors import FileError, InputError
from tritlab.theory.classifiers import accuracy, small_classifier, some
from tritlab.theory.hessian import Hessian
from tritlab.theory.jacobian import jacobian_rank
from tritlab.theory.masks import kept, load_pruned
from tritlab.theory.pruning import prune
from tritlab.theory.studies import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_JACOBIAN_ROWS = 500


def classifier(reference: str | None, weights: Path | None, train: Split) -> nn.Module:
    """Return what a user's function builds, or else a small network trained here; with `weights` if given."""
    try:
        model = resolve(reference)() if reference else small_classifier(train)
    except TypeError as error:
        raise InputError(f"{reference} must take no arguments, and return a model: {error}") from error
    if not isinstance(model, nn.Module):
        raise InputError(f"{reference} must return a torch.nn.Module, not {type(model).__name__}.")
    if weights is None:
        return model
    try:
        return load_pruned(model, safetensors.torch.load(store.read_state_dict(weights)))
    except safetensors.SafetensorError as error:
        raise FileError(f"{weights} is not a state_dict in the safetensors format, or is damaged.") from error


def save(model: nn.Module, path: Path) -> None:
    """Write a model's `state_dict` as safetensors."""
    state = {key: value.clone(memory_format=torch.contiguous_format) for key, value in model.state_dict().items()}
    disk.write_atomic(path, store.as_state_dict(safetensors.torch.save(state)))


def labelled_set(source: str, label: str | None, ignore: Sequence[str], table: dict[str, Any]) -> sets.LabelledSet:
    """Return a set. One with no test part has a fifth held out."""
    return sets.find(source, sets.Reading(label=label, ignore=ignore, test_share=0.2, table=table))


def curvature(model: nn.Module, data: Split, examples: int, count: int, brief: bool) -> Study:
    """Study the Hessian of the cross-entropy: its largest eigenvalues and, unless `brief`, everything else."""
    x, y = some(data, examples)
    hessian = Hessian(model, nn.functional.cross_entropy, x, y)
    result: dict[str, Any] = {
        "parameters": hessian.size,
        "examples": len(x),
        "largest": hessian.eigenvalues(count).tolist(),
    }
    if not brief:
        few, _ = some(data, min(examples, max(1, _JACOBIAN_ROWS // (int(data.y.max()) + 1))))
        jacobian, step = jacobian_rank(model, few), hessian.newton_step()
        result |= {
            "smallest": float(hessian.eigenvalues(1, smallest=True)[0]),
            "trace": hessian.trace()._asdict(),
            "spectrum": {name: array.tolist() for name, array in hessian.spectrum()._asdict().items()},
            "jacobian": {"examples": len(few), "rank": jacobian.rank, "full": jacobian.full},
            "newton_step": {key: value for key, value in step._asdict().items() if key != "model"},
        }

    def draw(figure: "Figure") -> None:
        panels = figure.subplots(1, 1 if brief else 3, squeeze=False)[0]
        panels[0].bar([str(place + 1) for place in range(count)], result["largest"])
        panels[0].set(title="Largest eigenvalues")
        if brief:
            return
        values, shares = result["spectrum"].values()
        panels[1].hist(values, 30, weights=np.multiply(shares, hessian.size), log=True)
        panels[1].set(title="Spectrum (estimated)", xlabel="eigenvalue", ylabel="how many")
        panels[1].set_ylim(bottom=0.1)
        panels[2].semilogy(np.arange(jacobian.full) + 1, jacobian.singular_values)
        panels[2].set(title="Jacobian's singular values", xlabel="place")
        for axes in panels[1:]:
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")

    return Study(result, draw, (8.4, 2.8))


def pruning(
    model: nn.Module, x: np.ndarray, test: Split, sparsities: Sequence[float], method: str, keep_dense: Sequence[str]
) -> tuple[Study, nn.Module]:
    """Prune to each sparsity, by `method` and by magnitude. Return also the model that `method` made last."""
    dense, methods = accuracy(model, test), list(dict.fromkeys([method, "magnitude"]))
    runs: list[dict[str, Any]] = []
    for sparsity in sorted(sparsities):
        pruned = {name: prune(model, x, sparsity, method=name, keep_dense=keep_dense) for name in methods}
        masks = {name: kept(layer) for name, layer in pruned[method].named_modules() if hasattr(layer, "weight_mask")}
        runs.append(
            {
                "sparsity": sparsity,
                "accuracy": {name: accuracy(sparse, test) for name, sparse in pruned.items()},
                "layers": {name: {"weights": mask.numel(), "kept": int(mask.sum())} for name, mask in masks.items()},
            }
        )

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for name in methods:
            axes.plot([run["sparsity"] for run in runs], [run["accuracy"][name] for run in runs], "o-", label=name)
        axes.axhline(dense, color="C6", linewidth=1, linestyle=":", label="not pruned")
        axes.set(title="Pruning with no retraining", xlabel="sparsity", ylabel="test accuracy")
        axes.legend()

    return Study({"dense_accuracy": dense, "runs": runs}, draw, (5.4, 3)), pruned[method]
