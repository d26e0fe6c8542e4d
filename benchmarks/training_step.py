"""The time and the peak memory of one training step on the thesis' VGG: float, tritlab and Brevitas.

    python benchmarks/training_step.py [--device cuda] [--width 128] [--batch 128] [--rounds 15]

Each subject lives in a process of its own, so that the peaks do not mix, and they take their steps in turn.
"""

import argparse
import multiprocessing
import statistics
import time
from multiprocessing.connection import Connection

import torch
from torch import nn
from torch.nn import functional

import tritlab
from tritlab.memory import peak_bytes

# How far ANA is through its run. At 2% the first layer is in its window; past 45% all are hard, as in STE.
SUBJECTS = {"float": None, "tritlab, annealing": 0.02, "tritlab, hard": 0.5, "Brevitas": None}


def in_brevitas(model: nn.Sequential) -> nn.Module:
    """Return the same network on Brevitas' own ternary quantizers, with an 8-bit input."""
    from brevitas import nn as qnn
    from brevitas.quant import SignedTernaryActPerTensorConst, SignedTernaryWeightPerTensorConst

    def convert(module: nn.Module) -> nn.Module:
        weights = {"bias": False, "weight_quant": SignedTernaryWeightPerTensorConst}
        if isinstance(module, nn.Conv2d):
            return qnn.QuantConv2d(module.in_channels, module.out_channels, 3, padding=1, **weights)
        if isinstance(module, nn.Linear):
            return qnn.QuantLinear(module.in_features, module.out_features, **weights)
        is_activation = isinstance(module, nn.Hardtanh)
        return qnn.QuantIdentity(act_quant=SignedTernaryActPerTensorConst) if is_activation else module

    return nn.Sequential(qnn.QuantIdentity(bit_width=8), *map(convert, [*model.features, *model.head]))


def serve(name: str, options: argparse.Namespace, pipe: Connection) -> None:
    """Take a step for each request, and answer with its seconds and the peak memory so far."""
    import brevitas.nn  # noqa: F401  # in every process, so that no import counts as a subject's memory

    device = torch.device(options.device)
    x, y = torch.randn(options.batch, 3, 32, 32, device=device), torch.randint(10, (options.batch,), device=device)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    before = peak_bytes()
    model: nn.Module = tritlab.nets.vgg(options.width)
    model = (in_brevitas(model) if name == "Brevitas" else model).to(device, memory_format=torch.channels_last)
    progress = SUBJECTS[name]
    if progress is not None:
        model = tritlab.quantize(model, x[:16], method="ana")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    if progress is not None:
        tritlab.attach(model, optimizer, steps=10_000)._advance(round(progress * 10_000))
    pipe.send(None)
    while pipe.recv():
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        loss.item()  # waits for an accelerator
        peak = torch.cuda.max_memory_allocated() if device.type == "cuda" else peak_bytes() - before
        pipe.send((time.perf_counter() - start, peak))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    for option, default in ("--width", 128), ("--batch", 128), ("--rounds", 15):
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name in SUBJECTS:
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, options, theirs), daemon=True).start()
        theirs.close()
    for pipe in pipes.values():
        pipe.recv()
    steps: dict[str, list[tuple[float, int]]] = {name: [] for name in SUBJECTS}
    for _ in range(1 + options.rounds):
        for name, pipe in pipes.items():
            pipe.send(True)
            steps[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    seconds = {name: statistics.median(each for each, _ in taken[1:]) for name, taken in steps.items()}
    print("| | step | against float | peak memory | against float |\n|---|--:|--:|--:|--:|")
    for name, taken in steps.items():
        slower, larger = seconds[name] / seconds["float"], taken[-1][1] / steps["float"][-1][1]
        print(f"| {name} | {seconds[name]:.2f} s | {slower:.2f}× | {taken[-1][1] / 1e6:,.0f} MB | {larger:.2f}× |")


if __name__ == "__main__":
    main()
