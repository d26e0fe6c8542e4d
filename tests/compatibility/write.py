"""Write one small file in each stored format, with what it gives: `python -m compatibility.write release-N`.

Do this once for a release that changes a format. A folder that is committed is never written again.
"""

import contextlib
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch

import tritlab
from compatibility import results
from support import branching, decoders, graphs, language, scenes, sequences
from tritlab.analysis import device
from tritlab.bags.example import synthetic_films
from tritlab.cli import main
from tritlab.ir import file
from tritlab.lab import run
from tritlab.lab.trainer import Trainer
from tritlab.laps.example import synthetic_laps
from tritlab.quant.methods import BY_NAME


def command(line):
    with contextlib.suppress(SystemExit):
        main(line.split())


def save(program, name, inputs):
    program.save(f"{name}.trit")
    np.savez_compressed(f"{name}.npz", *inputs)


def is_telling(outputs):
    return all(len(np.unique(y)) >= 6 and not np.isnan(y).any() for y in outputs)


def write_graphs():
    """Between them, the smallest random graphs hold every operation."""
    kinds = branching.branching_case, sequences.sequence_case, graphs.random_case
    cases = [
        (graph, x if isinstance(x, list) else [x]) for graph, x in (case(seed) for case in kinds for seed in range(200))
    ]
    cases += [(graph, [x]) for graph, x, _ in decoders.table_cases(3, 16)]
    seen = set()
    for graph, inputs in sorted(cases, key=lambda case: len(file.dumps(case[0])) + sum(x.nbytes for x in case[1])):
        new = {type(node.op).__name__ for node in graph.nodes} - seen
        if new and is_telling(branching.run(tritlab.Program(graph), inputs)):
            seen |= new
            save(tritlab.Program(graph), min(new).lower(), inputs)
    assert seen == file._OPS.keys(), file._OPS.keys() - seen


def write_language_model():
    with tempfile.TemporaryDirectory() as folder:
        model = language.unpacked(
            **language.SMALL | {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        )
        for each in model, language.tokenizer():
            each.save_pretrained(folder)
        tritlab.convert(folder).save("language.trit")


def write_tasks():
    """A program of each task, and a search's record."""
    here, brief = Path.cwd(), "--set epochs=1 --set network.width=4 --set data.size=16"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pd.DataFrame({"size": range(40), "price": [f"{n * n} kg" for n in range(40)]}).to_csv("regress", index=False)
        scenes.write_masks(Path("segment"), range(10))
        scenes.write_boxes(Path("detect"), range(10), "voc")
        scenes.write_sounds(Path("keywords"), 6)
        for task in "regress", "segment", "detect", "keywords":
            command(f"train {task} --data {task} {brief}")
            shutil.copy(f"runs/{task}/model.trit", here / f"{task}.trit")
        command("search digits --set epochs=1 --set network.width=4 --target cortex-m4 --max-flash 20KB --out found")
        shutil.copy("found/search/search.json", here)


def write_compressed():
    """A compressed model as its `state_dict` and as a whole, and the checkpoint of that work."""
    model = results.compressed(checkpoint="compression.safetensors")
    safetensors.torch.save_file(
        {key: x.contiguous() for key, x in model.state_dict().items()}, "restorable.safetensors"
    )
    Path("model.pickle").write_bytes(pickle.dumps(model))


def write_programs():
    command("train digits --set epochs=4 --set network.width=4 --out digits")
    command("train table --data bags.csv --ignore bag --set epochs=2 --set network.width=8 --out table")
    for name in "digits", "table":
        Path(name, "model.trit").rename(f"{name}.trit")
    Path("plain.trit").write_bytes(file.dumps(file.load("digits.trit"), may_deflate=False))
    Path("digits/result.json").rename("result.json")
    shutil.rmtree("digits"), shutil.rmtree("table")
    Path("program.pickle").write_bytes(pickle.dumps(tritlab.load("table.trit")))


def write_states():
    state = {}
    for method in BY_NAME:
        model = results.quantised(method).train()
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        tritlab.attach(model, optimizer, steps=10)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(8, 1, 4, 4)).square().mean().backward()
            optimizer.step()
        state |= {f"{method}/{key}": tensor.contiguous() for key, tensor in model.state_dict().items()}
    safetensors.torch.save_file(state, "states.safetensors")


def write_run():
    """A run that is stopped before its last epoch, with every part that a checkpoint can have."""
    settings = "epochs=6 pretrain=0.3 distill=0.5 keep=best averaging=0.5 data.validation=0.1 batch_size=128"
    settings += " network.name=mlp network.width=12 network.options.depth=1 quantize.method=ana"
    train_epoch = Trainer.train_epoch

    def stopping(self, on_step):
        if len(self.history) == 5:
            raise KeyboardInterrupt
        train_epoch(self, on_step)

    Trainer.train_epoch, run.board.find_spec = stopping, lambda _: None
    command(f"train digits --out run --set {' --set '.join(settings.split())}")
    Trainer.train_epoch = train_epoch


def write_tables():
    films = synthetic_films(3)
    bags = zip(films.names, films.labels, films.bags, strict=True)
    pd.concat(rows[::2].assign(bag=name, label=label) for name, label, rows in bags).to_csv("bags.csv", index=False)
    laps, scores = synthetic_laps(12)
    parts = (
        lap[["speed", "steering", "lat_acc", "roll"]][::21].assign(
            lap=at, balance=score, distance=np.linspace(0, 3000, 20)
        )
        for at, (lap, score) in enumerate(zip(laps, scores["balance"], strict=True))
    )
    pd.concat(parts).to_csv("laps.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    (folder := Path(__file__).with_name(sys.argv[1])).mkdir()
    os.chdir(folder)
    write_tables()
    write_graphs()
    write_language_model()
    write_tasks()
    write_compressed()
    write_programs()
    write_states()
    write_run()
    for rule in "blend", "thesis":
        command(f"bags fit bags.csv --level format --rule {rule} --out {rule}.bags")
    for preset, options in ("default", "--folds 2"), ("thesis", "--no-cv"):
        command(f"laps fit laps.csv --score balance --waypoints 20 --preset {preset} {options} --out {preset}.laps")
    device.load("cortex-m4").save("device.toml")
    Path("expected.json").write_text(
        json.dumps({name: results.of(folder / name) for name in results.names(folder)}) + "\n"
    )
