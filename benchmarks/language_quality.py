"""SmolLM2-135M-Instruct after `tritlab compress`: its perplexity on WikiText beside float's, and its answers.

    python benchmarks/language_quality.py runs/language BITS [BITS ...] [--steps N]

It is compressed on the first half of WikiText-2's validation text, under TRITLAB_DATA, and scored on the second half.
"""

import argparse
import math
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers

import tritlab

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW, WINDOWS = 512, 24
QUESTIONS = ("What is the capital of France?", "Write a Python function that adds two numbers.", "Why is the sky blue?")


def perplexity(logits_of: Callable[[np.ndarray], np.ndarray], windows: np.ndarray) -> float:
    losses = (
        torch.nn.functional.cross_entropy(torch.as_tensor(logits_of(ids[None]))[0, :-1], torch.tensor(ids[1:]))
        for ids in windows
    )
    return math.exp(sum(map(float, losses)) / len(windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("bits", nargs="+")
    parser.add_argument("--steps")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    lines = Path(os.environ["TRITLAB_DATA"], "text/wikitext2_valid.txt").read_text().splitlines(keepends=True)
    (seen := options.folder / "wikitext.txt").write_text("".join(lines[: len(lines) // 2]))
    ids = (
        transformers.AutoTokenizer.from_pretrained(MODEL)
        .backend_tokenizer.encode("".join(lines[len(lines) // 2 :]))
        .ids
    )
    windows = np.array([ids[start : start + WINDOW] for start in np.linspace(0, len(ids) - WINDOW, WINDOWS, dtype=int)])
    for bits in options.bits:
        out = options.folder / f"smollm-{bits}-{options.steps or 'default'}"
        if not (out / "result.json").exists():
            command = ["compress", MODEL, "--data", seen, "--bits", bits, "--out", out, "--resume"]
            child = subprocess.Popen(
                [sys.executable, "-m", "tritlab", *command, *(["--steps", options.steps] if options.steps else [])]
            )
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("the command failed")
            minutes, gigabytes = (usage.ru_utime + usage.ru_stime) / 60, usage.ru_maxrss * 1024 / 1e9
            print(f"it took {minutes:.0f} minutes of a core and {gigabytes:.1f} GB")
        program = tritlab.load(out / "model.trit")
        print(f"{bits} bits: perplexity {perplexity(program.run, windows):.2f}")
        for question in QUESTIONS:
            print(
                question,
                repr("".join(program.generate([{"role": "user", "content": question}], max_tokens=50))),
                flush=True,
            )
    model = tritlab.load_pretrained(MODEL).requires_grad_(False)
    print(f"float: perplexity {perplexity(lambda ids: model(torch.tensor(ids)).logits, windows):.2f}")


if __name__ == "__main__":
    main()
