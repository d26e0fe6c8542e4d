"""Optimal Brain Surgeon beside magnitude pruning on the Fashion-MNIST CNN, with no retraining.

Run: python benchmarks/theory_pruning.py [--width 16] [--cache FILE]
"""

import argparse
import copy
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tritlab import nets, theory
from tritlab.cli.output import print_table
from tritlab.data import sets
from tritlab.theory.classifiers import accuracy, trained
from tritlab.theory.masks import set_mask
from tritlab.theory.pruning import highest

TRAINING_IMAGES = 55_000


def share_of_larger(weight: Tensor) -> Tensor:
    """Return each squared weight over the sum of those at least as large in its layer."""
    squares, order = weight.flatten().square().sort(descending=True)
    return (squares / squares.cumsum(0))[order.argsort()].view_as(weight)


# Magnitude pruning is very sensitive to how the layers share the cut, so it gets several ways.
RANKINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "one threshold": torch.abs,
    "the same share of each layer": lambda w: w.abs().flatten().argsort().argsort().view_as(w) / w.numel(),
    "over the layer's norm": lambda w: w.abs() / w.norm(),
    "over the layer's larger weights": share_of_larger,
}


def by_magnitude(model: nn.Module, sparsity: float, ranking: Callable[[Tensor], Tensor]) -> nn.Module:
    model = copy.deepcopy(model)
    scores = {m: ranking(m.weight.detach()) for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)}
    total = sum(score.numel() for score in scores.values())
    for layer, mask in highest(scores, total - round(sparsity * total)).items():
        set_mask(layer, mask)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--cache", type=Path, help="keep the trained weights in this file")
    arguments = parser.parse_args()
    train, test = sets.load("fashion-mnist", "train"), sets.load("fashion-mnist", "test")
    torch.manual_seed(0)
    if arguments.cache and arguments.cache.exists():
        model: nn.Module = nn.Sequential(nets.Normalize(0, 1), nets.cnn(arguments.width)).eval()
        model.load_state_dict(load_file(arguments.cache))
    else:
        model = trained(nets.cnn(arguments.width), train.take(np.arange(TRAINING_IMAGES)), epochs=3)
        if arguments.cache:
            save_file(model.state_dict(), arguments.cache)
    x = torch.tensor(train.x[:2000]).float()

    rows: dict[str, list[str]] = {}
    sparsities = (0.8, 0.95)
    for sparsity in sparsities:
        start = time.process_time()
        pruned = {"OBS": theory.prune(model, x, sparsity)}
        print(f"OBS to {sparsity:.0%}: {time.process_time() - start:.1f} s of CPU")
        pruned |= {f"magnitude, {name}": by_magnitude(model, sparsity, rank) for name, rank in RANKINGS.items()}
        for name, sparse in pruned.items():
            as_it_is = accuracy(sparse, test)
            torch.optim.swa_utils.update_bn(x.split(250), sparse)
            rows.setdefault(name, []).extend([f"{as_it_is:.2%}", f"{accuracy(sparse, test):.2%}"])
    print(f"test accuracy, which is {accuracy(model, test):.2%} before pruning")
    header = [f"{sparsity:.0%}{norms}" for sparsity in sparsities for norms in ("", ", new norm statistics")]
    print_table(["method", *header], [[name, *row] for name, row in rows.items()])


if __name__ == "__main__":
    main()
