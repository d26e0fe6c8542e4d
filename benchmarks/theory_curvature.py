"""Time and memory of the Hessian's top five eigenvalues, on 1,000 Fashion-MNIST images and one thread.

Run: python benchmarks/theory_curvature.py
"""

import multiprocessing
import resource
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from tritlab import nets
from tritlab.cli.output import print_table
from tritlab.data import sets
from tritlab.theory import Hessian
from tritlab.theory.classifiers import trained

IMAGES, WIDTHS = 1000, (420, 680, 1080)


def measure(width: int, data: sets.Split) -> list[str]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = trained(nets.mlp(width, depth=2), data, epochs=2)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    with threadpool_limits(1):
        hessian = Hessian(model, torch.nn.functional.cross_entropy, data.x, data.y)
        values = hessian.eigenvalues(5)
    seconds, added = time.process_time() - start, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    figures = f"{hessian.size:,}", str(hessian.products), f"{seconds:.1f}", f"{added / 1e6:,.0f}"
    return [f"784-{width}-{width}-10", *figures, f"{added / hessian.size:.0f}", " ".join(f"{v:.3g}" for v in values)]


def convolutional_product(data: sets.Split) -> str:
    torch.set_num_threads(1)
    hessian = Hessian(nets.cnn(35), torch.nn.functional.cross_entropy, data.x, data.y)
    start = time.process_time()
    hessian @ np.ones(hessian.size)
    return f"One product for a CNN of {hessian.size:,} parameters takes {time.process_time() - start:.1f} CPU seconds."


def main() -> None:
    data = sets.load("fashion-mnist", "train").take(np.arange(IMAGES))
    # A process for each, since peak memory never falls.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = [pool.apply(measure, (width, data)) for width in WIDTHS]
    print_table(
        ["model", "parameters", "products", "CPU seconds", "added MB", "bytes a parameter", "eigenvalues"], rows
    )
    print(convolutional_product(data))


if __name__ == "__main__":
    main()
