"""Each task from a user's files to a program, and through `run`, `eval`, `compare` and the report."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

import tritlab
from support import scenes
from support.runs import assert_refused, interrupting, options
from tritlab.data.sounds import read_sound
from tritlab.lab import models, objective, recipe
from tritlab.lab.feed import TrainingFeed
from tritlab.lab.problem import load_problem
from tritlab.lab.trainer import Trainer
from tritlab.nets.sound import Spectrogram

SMALL = "network.width=8", "network.options.depth=3"


def write_table(path):
    random = np.random.default_rng(0)
    size, kind = random.uniform(20, 200, 400), random.choice(["flat", "house"], 400)
    prices = 1e5 + 2000 * size + 5e4 * (kind == "house")
    pd.DataFrame({"size": size, "kind": kind, "price": [f"{price:.0f} €" for price in prices]}).to_csv(
        path, index=False
    )


WRITERS = {
    "regress": lambda: write_table("set"),
    "segment": lambda: scenes.write_masks("set", range(20)),
    "detect": lambda: scenes.write_boxes("set", range(20), "voc"),
    "keywords": lambda: scenes.write_sounds("set", 10),
}


def said(cli, *words):
    outcome = cli(*words, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.slow
def test_regression_answers_in_the_tables_units(cli, train):
    write_table("t.csv")
    result = train("regress", "--data", "t.csv", "--out", "run", "epochs=20", "folds=2")
    assert (result["test_r2"] > 0.97, result["cross_validation"]["r2"] > 0.9, result["mismatches"]) == (True, True, 0)
    Path("new.csv").write_text("kind,size\nhouse,100\n")
    assert said(cli, "run", "run/model.trit", "new.csv")[0]["value"] == pytest.approx(350_000, rel=0.05)
    assert cli("run", "run/model.trit", "new.csv").out.endswith(" €\n")
    assert said(cli, "eval", "run/model.trit", "--data", "t.csv")["r2"] > 0.97
    assert "<td>row " in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "", "2"] * 9, "row 3, column 'y': the number to predict is missing"),
        (["1.5", "many", "2"] * 9, "row 3, column 'y': 'many' is not a finite number"),
        (["a", "b", "c"] * 9, "holds text, so it cannot be predicted"),
        (["4"] * 27, "every training label is 4"),
    ],
)
def test_labels_that_are_no_numbers_to_learn_are_refused(cli, cells, message):
    pd.DataFrame({"x": range(27), "y": cells}).to_csv("t.csv", index=False)
    assert_refused(cli("train", "regress", "--data", "t.csv"), message)


@pytest.mark.slow
def test_a_segmenter_writes_masks_in_the_users_values_and_pixels(cli, train):
    values = np.uint8([10, 20, 30])
    for part, numbers in ("train", range(24)), ("test", range(31, 35)):
        scenes.write_masks(f"set/{part}", numbers, lambda mask, path: Image.fromarray(values[mask]).save(path))
    result = train("segment", "--data", "set", "--out", "run", "epochs=30", "batch_size=4", "data.size=64", *SMALL)
    assert (result["test_miou"] > 0.8, result["mismatches"], result["exact"]) == (True, 0, True)
    levels = re.findall(r"<td>(\w+)</td><td>int\d</td>\s*<td class", Path("run/report.html").read_text())
    assert levels == ["int8", *["ternary"] * (len(levels) - 2), "int8"]
    assert said(cli, "eval", "run/model.trit", "--data", "set")["miou"] == result["test_miou"]

    image, mask, _ = scenes.scene(41)
    Image.fromarray(image.repeat(3, 0).repeat(3, 1)).save("new.png")
    for _ in range(2):
        (answer,) = said(cli, "run", "run/model.trit", "new.png", "--out", "found")
    found = np.asarray(Image.open(answer["mask"]))
    assert np.mean(found == values[mask].repeat(3, 0).repeat(3, 1)) > 0.95
    assert answer["pixels"] == {str(value): np.sum(found == value) for value in values}
    assert_refused(cli("run", "run/model.trit", "new.png", "--out", "."), "would be overwritten")
    assert_refused(cli("run", "run/model.trit", "set/test/images/031.png", "--out", "set/test/masks"), "would be lost")


@pytest.mark.slow
def test_a_detector_gives_boxes_in_the_users_pixels(cli, train):
    scenes.write_boxes("set/train", range(40), "yolo")
    scenes.write_boxes("set/test", range(50, 60), "yolo")
    result = train("detect", "--data", "set", "--out", "run", "epochs=25", "batch_size=4", *SMALL)
    assert (result["test_map50"] > 0.9, result["mismatches"], result["exact"]) == (True, 0, True)
    scenes.write_boxes("same", range(50, 60), "voc")
    assert said(cli, "eval", "run/model.trit", "--data", "same")["map50"] == result["test_map50"]

    image, _, boxes = scenes.scene(61)
    Image.fromarray(image.repeat(4, 0).repeat(4, 1)).save("new.png")
    answer, empty = said(cli, "run", "run/model.trit", "new.png", "same/images/050.png")
    found = {box["class"]: box["box"] for box in reversed(answer["boxes"])}
    for kind, *corners in boxes:
        np.testing.assert_allclose(found[scenes.NAMES[kind]], 4 * np.array(corners), atol=20)
    assert empty["boxes"] == said(cli, "run", "run/model.trit", "new.png", "--threshold", "1")[0]["boxes"] == []
    assert "<td>blue &lt;b&gt;</td>" in Path("run/report.html").read_text()


@pytest.mark.slow
def test_keywords_go_from_samples_to_scores_in_c_with_the_same_bits(cli, train):
    scenes.write_sounds("set", 20)
    result = train("keywords", "--data", "set", "--out", "run", "epochs=15", "batch_size=8")
    assert (result["test_accuracy"], result["mismatches"], result["exact"]) == (1, 0, True)
    soundfile.write("new.wav", np.pad(scenes.tone(1800, 22_050, 0.2), (30_000, 9)) / 50, 22_050)
    (answer,) = said(cli, "run", "run/model.trit", "new.wav")
    assert answer["class"] == "high"
    assert said(cli, "eval", "run/model.trit", "--data", "set")["inputs"] == 40
    assert cli("analyze", "run/model.trit", "--target", "cortex-m4", "--max-flash", "32kB").status == 0

    assert cli("export", "run/model.trit", "--to", "c", "--out", "model").status == 0
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\nstatic model_memory memory;\nstatic float x[MODEL_INPUT_SIZE], y[2];\n'
        "int main(void) {\n"
        "return !fread(x, sizeof x, 1, stdin) || model_run(x, y, &memory) || !fwrite(y, 8, 1, stdout); }"
    )
    subprocess.run(
        ["cc", "-Imodel", "main.c", "model/model.c", *Path("model/tritlab").glob("*.c"), "-lm", "-o", "main"],
        check=True,
    )
    samples = read_sound(Path("new.wav"), 8000, *tritlab.load("run/model.trit").input_shape).astype(np.float32)
    given = subprocess.run(["./main"], input=samples.tobytes(), capture_output=True, check=True).stdout
    assert given == np.float32(answer["scores"]).tobytes()


@pytest.mark.parametrize("rate", [8000, 16_000])
def test_the_spectrogram_rises_with_pitch_and_ignores_level(rate):
    tones = torch.tensor(np.array([scenes.tone(hertz, rate, 0.2) for hertz in (200, 500, 1000, 2000, 3500)])).float()
    bands = Spectrogram(rate)(tones)
    assert (bands[:, 0].amax(2).argmax(1).diff() > 0).all()
    torch.testing.assert_close(Spectrogram(rate)(tones * 4096), bands)


@pytest.mark.parametrize("task", WRITERS)
@pytest.mark.slow
def test_a_broken_run_resumes_to_the_same_bits_and_only_on_the_same_targets(cli, train, task):
    WRITERS[task]()
    words = task, "--data", "set", "epochs=3", "distill=0.5", "network.width=4", "batch_size=8"
    whole = train(*words, "--out", "whole")
    with interrupting(Trainer, after=2):
        assert cli("train", *options(*words, "--out", "broken")).status
    assert train(*words, "--out", "broken", "--resume")["history"] == whole["history"]
    assert Path("broken/model.trit").read_bytes() == Path("whole/model.trit").read_bytes()
    changes = {
        "regress": lambda: Path("set").write_text(Path("set").read_text().replace(" €", ".5 €")),
        "segment": lambda: Image.new("L", (96, 64)).save("set/masks/001.png"),
        "detect": lambda: Path("set/Annotations/001.xml").unlink(),
        "keywords": lambda: soundfile.write("set/low/1.wav", scenes.tone(300, 8000, 0.2), 8000),
    }
    changes[task]()
    assert_refused(cli("train", *options(*words, "--out", "broken", "--resume")), "was trained on other data")


@pytest.mark.parametrize("task", WRITERS)
def test_a_step_of_each_task_on_another_device_reads_no_value_back(task):
    WRITERS[task]()
    settings = recipe.load(task, ["network.width=4", "distill=0.5"], Path("set"))
    problem, device = load_problem(settings), torch.device("meta")
    model = models.quantised(models.float_model(settings, problem), settings, problem).to(device)
    ((x, y),) = TrainingFeed(problem, settings.augment, device).augmented([np.arange(4)], seed=0)
    objective.loss_of(problem.task, model(x), y, model(x).detach(), settings).backward()
    assert all(each.grad.device == device for each in model.parameters() if each.requires_grad)


@pytest.mark.slow
def test_two_processes_score_the_whole_validation_part(cli):
    scenes.write_masks("set/train", range(12))
    scenes.write_masks("set/val", [21, 22, 23])
    scenes.write_masks("set/test", [21, 22, 23])
    words = options("segment", "--data", "set", "--out", "run", "epochs=2", "batch_size=4", *SMALL)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", "-m", "tritlab"]
    subprocess.run([*launch, "train", *words], check=True, capture_output=True)
    result = json.loads(Path("run/result.json").read_text())
    assert (result["processes"], result["validation_miou"]) == (2, result["test_miou"])


@pytest.mark.slow
def test_a_comparison_goes_by_the_tasks_metric(cli):
    write_table("t.csv")
    summary = said(cli, "compare", "regress", "--data", "t.csv", "--set", "epochs=3", "--out", "all")
    results = [json.loads(path.read_text())["test_r2"] for path in sorted(Path("all").glob("*/*/result.json"))]
    assert (summary["metric"], [row["test"]["mean"] for row in summary["rows"][:2]]) == ("r2", results)
    assert "Each R² is the mean" in Path("all/compare.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("regress label_smoothing=0.1", "label_smoothing does not apply to the task regress"),
        ("regress folds=leave-one-out", "R² needs several inputs"),
        ("keywords augment.flip=true", "augment.flip does not apply"),
        ("segment network={name='cnn'}", "cnn must give 3 maps"),
        ("detect", "holds no boxes"),
        ("keywords", "no subfolders of sounds"),
    ],
)
def test_what_does_not_suit_a_task_is_refused(cli, words, message):
    scenes.write_masks("set", range(10))
    outcome = cli("train", *options(*words.split()), "--data", "set")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
