"""The accuracy of a small transformer that is trained from scratch on Banking77.

    python benchmarks/text_accuracy.py $TRITLAB_DATA/text

The folder holds banking77_train.csv and banking77_test.csv (Casanueva et al., 2020; CC BY 4.0). A tenth of the
training part is held out for validation. Each variant starts from the same float model, and is scored through its
program, a text at a time and at that text's own length.
"""

import argparse
import copy
import csv
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import tritlab
from tritlab.lab.objective import build_optimizer, prepare_step, rate_factor
from tritlab.lab.settings import Recipe
from tritlab.nets.attention import TextEncoder

WIDTH, LONGEST, BATCH = 128, 96, 64
PADDING, UNKNOWN = 0, 1
RATES = Recipe(learning_rate=0.001)
VARIANTS: dict[str, dict[str, Any] | None] = {
    "float": None,
    "default": {},
    "ana": {"method": "ana"},
    "int4": {"activations": "int4"},
    "ternary": {"activations": "ternary"},
}


class Text(NamedTuple):
    ids: list[int]
    label: int


class Classifier(nn.Module):
    def __init__(self, words: int, classes: int) -> None:
        super().__init__()
        self.encoder, self.head = TextEncoder(WIDTH, 2, 4, words, LONGEST), nn.Linear(WIDTH, classes)

    def forward(self, ids: Tensor) -> Tensor:
        mask = ids != PADDING
        return self.head((self.encoder(ids, mask) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def read(path: Path) -> list[tuple[list[str], str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [(re.findall(r"\w+|[^\w\s]", row["text"].lower()), row["category"]) for row in csv.DictReader(file)]


def load(folder: Path) -> tuple[dict[str, list[Text]], int, int]:
    """Return the parts, and the numbers of words and of classes. A word that was seen once is unknown."""
    rows = read(folder / "banking77_train.csv")
    rows, held = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))], len(rows) // 10
    parts = {"train": rows[held:], "validation": rows[:held], "test": read(folder / "banking77_test.csv")}
    counts = Counter(word for words, _ in parts["train"] for word in words)
    ids = {word: index for index, word in enumerate(sorted(w for w in counts if counts[w] > 1), UNKNOWN + 1)}
    classes = sorted({name for _, name in rows})
    texts = {
        part: [Text([ids.get(word, UNKNOWN) for word in words[:LONGEST]], classes.index(name)) for words, name in own]
        for part, own in parts.items()
    }
    return texts, len(ids) + UNKNOWN + 1, len(classes)


def padded(texts: list[Text]) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.tensor(text.ids) for text in texts], batch_first=True)


def batches(texts: list[Text]) -> list[list[Text]]:
    """Return an epoch's batches, each of texts of about one length."""
    keys = torch.tensor([len(text.ids) for text in texts]) * (1 + torch.rand(len(texts)) / 2)
    rows = keys.argsort().split(BATCH)
    return [[texts[row] for row in rows[index]] for index in torch.randperm(len(rows))]


def train(model: nn.Module, texts: list[Text], epochs: int, is_quantized: bool) -> nn.Module:
    steps = epochs * -(-len(texts) // BATCH)
    optimizer = build_optimizer(model.train(), RATES)
    if is_quantized:
        tritlab.attach(model, optimizer, steps=steps)
    for step, batch in enumerate(batch for _ in range(epochs) for batch in batches(texts)):
        ids, labels = padded(batch), torch.tensor([text.label for text in batch])
        ids = ids.masked_fill((torch.rand(ids.shape) < 0.1) & (ids != PADDING), UNKNOWN)
        optimizer.zero_grad()
        functional.cross_entropy(model(ids), labels, label_smoothing=0.1).backward()
        prepare_step(optimizer, rate_factor(step / steps, RATES), RATES)
        optimizer.step()
    return model.eval()


@torch.no_grad()
def score(model: nn.Module, program: tritlab.Program | None, texts: list[Text]) -> str:
    """Return the accuracy, and for how many texts the program differs in any bit from the model on padded batches."""
    scores = torch.cat([model(padded(texts[start : start + BATCH])) for start in range(0, len(texts), BATCH)]).numpy()
    own = scores if program is None else np.concatenate([program.run(np.array([text.ids])) for text in texts])
    accuracy = np.mean(own.argmax(1) == [text.label for text in texts])
    return f"{accuracy:.2%}" + (f" ({(own != scores).any(1).sum()} mismatches)" if program else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=VARIANTS)
    parser.add_argument("--epochs", type=int, nargs=2, default=(6, 14), help="in float, and then as the variant")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    texts, words, classes = load(arguments.folder)
    start = train(Classifier(words, classes), texts["train"], arguments.epochs[0], is_quantized=False)
    example = padded(texts["train"][:BATCH])
    for name in arguments.only or VARIANTS:
        torch.manual_seed(arguments.seed)
        settings = VARIANTS[name]
        model = copy.deepcopy(start) if settings is None else tritlab.quantize(start, example, **settings)
        train(model, texts["train"], arguments.epochs[1], is_quantized=settings is not None)
        program = None if settings is None else tritlab.compile(model, example, max_length=LONGEST)
        print(name, *(f"{part} {score(model, program, texts[part])}" for part in ("validation", "test")), flush=True)


if __name__ == "__main__":
    main()
