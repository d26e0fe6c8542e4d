"""A command replaces only a file of the kind that it writes, never an input, and says so before it works."""

import inspect
import os
import re
import shutil
import typing
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import safetensors.numpy
from matplotlib.figure import Figure
from PIL import Image

from compatibility.interface import commands
from compatibility.outputs import COMMANDS, TABLE, unpack
from support.runs import assert_refused
from tritlab import outputs, store
from tritlab.analysis import device
from tritlab.outputs import kinds, plots
from tritlab.theory.studies import Study

TABLES, PLOTS = ("csv", "xlsx", "parquet"), ("png", "svg", "pdf")
#: Each command with inputs that do not exist, so that a refusal of its output shows that nothing came before it.
LINES = {
    "compress": "absent/model --data absent",
    "convert": "absent.gguf",
    "train": "table --data absent.csv",
    "compare": "table --data absent.csv",
    "search": "table --data absent.csv --max-flash 1MB",
    "run": "absent.trit absent.png",
    "export": "table.trit --to onnx",
    "analyze": "absent.trit",
    "bags predict": "absent.bags absent.csv",
    "laps explain": "absent.laps absent.csv",
    **dict.fromkeys(["bags fit", "bags cv", "laps fit", "laps cv", "theory learners"], "absent.csv"),
    **dict.fromkeys(["theory approximate", "theory barron", "theory curvature", "theory prune"], "absent.py:f"),
    "theory box": "none",
    "theory stairs": "--levels none",
    "theory cover": "1 1 --surface none",
    "theory xor": "",
}
#: Of the options that name a path, those that only read it. Any other is an output, and is held to the rule.
READ = {"--data", "--scores", "--stages", "--weights", "--fit"}
#: The earlier outputs that each may replace. `compress`, `train`, `compare`, `search` and `run` take a folder.
REPLACES = {
    "convert --out": ["table.trit"],
    "export --out": ["model.onnx"],
    "analyze --calibrate": ["device.toml"],
    "bags fit --out": ["blend.bags"],
    "bags predict --out": [f"bag-answers.{ending}" for ending in TABLES],
    "laps fit --out": ["default.laps"],
    "laps explain --out": [f"lap-answers.{ending}" for ending in TABLES],
    "theory prune --out": ["pruned.safetensors"],
    "--report": ["analysis.html"],
    "--plot": [f"box.{ending}" for ending in PLOTS],
}


def names_a_path(command, option):
    declared = typing.get_type_hints(inspect.unwrap(command.callback, stop=lambda f: "__signature__" in vars(f)))
    is_path = Path in (declared[option.name], *typing.get_args(declared[option.name]))
    return is_path or bool(re.search("PATH|FILE", option.metavar or ""))


OUTPUTS = [
    (name.removeprefix("tritlab "), option.opts[0])
    for name, command in commands()
    for option in command.params
    if option.param_type_name == "option" and names_a_path(command, option) and option.opts[0] not in READ
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """What the first release wrote, beside a user's own files of every format."""
    unpack(folder := tmp_path_factory.mktemp("files"))
    shutil.copy(Path(__file__).parent / "compatibility" / "release-1" / "device.toml", folder)
    shutil.copy(next(folder.glob("comparison/float*/*/weights.safetensors")), folder)
    frame, figure = pd.DataFrame({"bag": ["a"], "lap": [1], "answer": ["b"]}), Figure()
    frame.to_csv(folder / "own.csv"), frame.to_excel(folder / "own.xlsx"), frame.to_parquet(folder / "own.parquet")
    for ending in PLOTS:
        figure.savefig(folder / f"own.{ending}")
    Image.new("RGB", (528, 330)).save(folder / "photo.png", dpi=(110, 110))
    safetensors.numpy.save_file({"0.weight_mask": np.ones(2, np.float32)}, folder / "own.safetensors")
    (folder / "own.html").write_text("<!doctype html><title>My page on tritlab</title>")
    (folder / "own.toml").write_text('version = 1\nbase = "cortex-m4"\n')
    (folder / "noted.toml").write_text("# As measured on the bench\n" + (folder / "device.toml").read_text())
    for ending in (*TABLES, *PLOTS, "bags", "laps", "onnx", "safetensors", "html"):
        (folder / f"noise.{ending}").write_bytes(np.random.default_rng(0).bytes(300))
    return folder


@pytest.fixture(autouse=True)
def files(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_the_walk_finds_the_outputs():
    assert {("analyze", "--calibrate"), ("export", "--out"), ("laps cv", "--report")} <= set(OUTPUTS)


@pytest.mark.parametrize(("command", "option"), OUTPUTS)
@pytest.mark.sampled
def test_every_output_refuses_at_once_all_but_its_own_kind(cli, command, option):
    before, own = contents(), REPLACES.get(f"{command} {option}") or REPLACES.get(option, [])
    others = [path for path in sorted(Path().iterdir()) if path.is_file() and path.name not in own]
    if option in REPLACES and (command, option) != next(pair for pair in OUTPUTS if pair[1] == option):
        others = [path for path in others if path.stem == "own"]  # all were tried on the first command with the option
    for path in others:
        assert_refused(cli(*command.split(), *LINES[command].split(), option, path), path.name)
    for path in ["absent/new" + Path(name).suffix for name in own] + ["c"] * bool(own):
        assert_refused(cli(*command.split(), *LINES[command].split(), option, path), f" {path}")
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "option"),
    [pair for pair in OUTPUTS if pair[0] not in ("compress", "train", "compare", "search", "run")],
)
@pytest.mark.sampled
def test_every_output_takes_the_place_of_its_own_kind_and_of_an_empty_file(cli, command, option, monkeypatch):
    monkeypatch.setattr("tritlab.analysis.host.recalibrate", lambda: device.load("cortex-a72"))
    for name in REPLACES.get(f"{command} {option}") or REPLACES[option]:
        (empty := Path("empty" + Path(name).suffix)).touch()
        for path in name, empty:
            assert str(path) not in cli(*command.split(), *LINES[command].split(), option, path).err


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "comparison"])
@pytest.mark.sampled
def test_a_command_runs_over_what_the_release_wrote_and_then_over_its_own(cli, name):
    for _ in range(2):
        outcome = cli(*COMMANDS[name].split(), name)
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("ending", PLOTS)
def test_a_plot_of_any_size_is_known_by_its_mark(ending):
    Study({}, lambda figure: None, (2, 1)).plot(path := Path(f"odd.{ending}"))
    assert plots.is_ours(path)


def test_answers_that_the_user_has_added_to_are_theirs():
    pd.read_csv("bag-answers.csv").assign(checked="yes").to_csv("column.csv", index=False)
    Path("note.csv").write_bytes(Path("bag-answers.csv").read_bytes() + b"checked by me\n")
    edits = {
        "sheet": lambda book: book.create_sheet("mine"),
        "beside": lambda book: book.active.cell(5, 20, "a note"),
        "chart": lambda book: book.active.add_chart(openpyxl.chart.BarChart()),
    }
    for name, edit in edits.items():
        edit(book := openpyxl.load_workbook("bag-answers.xlsx"))
        book.save(f"{name}.xlsx")
    names = "column.csv", "note.csv", *(f"{name}.xlsx" for name in edits)
    assert [name for name in names if outputs.may_replace(name, kinds.BAG_ANSWERS)] == []


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_of_the_outputs_own_kind_is_kept_under_any_name(cli, link):
    link("pruned.safetensors", "other.safetensors")
    outcome = cli("theory", "prune", "--weights", "pruned.safetensors", "--out", "other.safetensors")
    assert_refused(outcome, "named twice")
    assert_refused(cli("bags", "fit", "bags.csv", "--out", "new", "--report", "c/../new"), "named twice")


@pytest.mark.parametrize("ending", ["json", "csv", "html"])
def test_a_comparison_keeps_a_users_file_in_its_folder(cli, ending):
    Path(f"compare.{ending}").write_text('{"mine": 1}')
    before = contents()
    assert_refused(cli("compare", *TABLE.split(), "--out", "."), f"compare.{ending} exists and is not an earlier")
    assert contents() == before


@pytest.mark.parametrize("name", ["model.trit", "report.html", "result.json"])
def test_a_resumed_run_keeps_a_users_file_in_its_folder(cli, name):
    Path("broken", name).write_text('{"version": 1}')
    before = contents()
    assert_refused(cli("train", *TABLE.split(), "--out", "broken", "--resume"), name)
    assert contents() == before


def test_a_resumed_run_keeps_the_recipe_that_the_user_wrote_in(cli):
    text = "# Lowered after it diverged\n" + Path("broken/recipe.toml").read_text()
    Path("broken/recipe.toml").write_text(text)
    assert cli("train", "broken/recipe.toml", "--data", "bags.csv", "--out", "broken", "--resume").status == 0
    assert (Path("broken/recipe.toml").read_text(), store.kind_of("broken/model.trit")) == (text, "program")
