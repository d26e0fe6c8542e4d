"""Whose data a run's folder holds, who may write in it, and which one is resumed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from support.runs import assert_refused, options
from tritlab.lab import lock, recipe
from tritlab.lab.folder import claimed
from tritlab.lab.identity import Identity
from tritlab.lab.problem import load_problem
from tritlab.lab.trainer import Trainer

TABLE = "table", *options("epochs=2", "network.width=4")


def table(classes=("ash", "elm", "oak")):
    x = np.random.default_rng(0).normal(size=(60, 2)).round(3) + np.arange(60)[:, None] % 3
    return pd.DataFrame(x, columns=["height", "girth"]).assign(label=np.tile(classes, 20))


@pytest.fixture(autouse=True)
def _trees(_elsewhere):
    table().to_csv("trees.csv", index=False)


@pytest.fixture
def stopped(cli, monkeypatch):
    """Run a command that is interrupted in its second epoch."""
    train_epoch = Trainer.train_epoch

    def stopping(self, on_step):
        if self.history:
            raise KeyboardInterrupt
        train_epoch(self, on_step)

    def call(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "train_epoch", stopping)
            assert cli(*arguments).status == 130

    return call


def contents(folder="runs"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def identity(data, *settings):
    settings = recipe.load("table", [f"data.{'name' if ':' in data else 'path'}={data}", *settings])
    return Identity.of(load_problem(settings), settings)


@pytest.mark.slow
def test_a_run_resumes_on_moved_data_and_on_no_other(cli, stopped):
    stopped("train", *TABLE, "--data", "trees.csv")
    before, one_cell, one_label = contents(), table(), table()
    one_cell.loc[7, "girth"] += 0.001
    one_label.loc[[0, 1], "label"] = ["elm", "ash"]
    for frame, message in [
        (table(("yew", "elm", "oak")), "it has the class 'ash', and this data has not"),
        (table(("alder", "elm", "oak")), "it has the class 'ash'"),
        (table()[:50], "it had 44 training inputs, and now there are"),
        (table()[["girth", "height", "label"]], "its training inputs were others"),
        (table()[::-1], "or in another order"),
        (one_cell, "inputs were others"),
        (one_label, "were others"),
    ]:
        frame.to_csv("trees.csv", index=False)
        assert_refused(cli("train", *TABLE, "--data", "trees.csv", "--resume"), message)
    assert contents() == before
    table().to_csv("moved.csv", index=False, sep=";", decimal=",")
    assert cli("train", *TABLE, "--data", "moved.csv", "--resume").status == 0
    assert_refused(cli("train", *TABLE, "--data", "trees.csv", "--resume"), "other data")  # finished, too


@pytest.mark.slow
def test_a_comparison_gives_no_results_of_other_data_and_trains_nothing_on_it(cli):
    assert cli("compare", *TABLE, "--data", "trees.csv").status == 0
    before = contents()
    table(("cat", "dog", "rat")).to_csv("pets.csv", index=False)
    for more in (), ("--method", "xnor"):  # whose float twin, the last run, is the only one that exists
        assert_refused(cli("compare", *TABLE, "--data", "pets.csv", *more), "was trained on other data")
    assert contents() == before
    Path("trees.csv").unlink()
    assert cli("compare", *TABLE, "--data", "trees.csv").status == 0


def test_images_are_known_by_their_bytes_their_class_and_their_part():
    for number in range(12):
        (folder := Path("a", ("train", "test")[number > 7], ("cat", "dog")[number % 2])).mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (8, 8), 20 * number).save(folder / f"{number:02}.bmp")
    changes = [
        lambda: Image.new("L", (8, 8), 1).save("b/test/cat/08.bmp"),
        lambda: Path("b/train/cat/06.bmp").rename("b/train/dog/00.bmp"),
        lambda: (
            os.rename("b/train/cat/06.bmp", "b/test/cat/06.bmp"),
            os.rename("b/test/cat/08.bmp", "b/train/cat/08.bmp"),
        ),
    ]
    for change in changes:
        shutil.rmtree("b", ignore_errors=True)
        shutil.copytree("a", "b")
        assert identity("b") == identity("a")
        change()
        assert list(identity("a").differences(identity("b")))


def test_a_dataset_is_known_by_its_inputs_unless_it_draws_them():
    Path("supplied_sets.py").write_text(
        "import numpy as np\n"
        "class Noisy(list):\n"
        "    def __getitem__(self, row): return np.random.default_rng().random(2), row % 2\n"
        "def noisy(): return {'train': Noisy(range(20))}\n"
        "def plain(by=0): return {'train': [(np.full(2, row + by), row % 2) for row in range(20)]}\n"
        "def shifted(): return plain(1)\n"
    )
    assert identity("supplied_sets.py:noisy") == identity("supplied_sets.py:noisy")
    assert list(identity("supplied_sets.py:plain").differences(identity("supplied_sets.py:shifted")))


def test_the_weights_that_a_run_began_from_are_part_of_its_data():
    for name, text in ("a", "one"), ("moved", "one"), ("b", "two"):
        Path(name).write_text(text)
    a, moved, b = (identity("trees.csv", f"network.weights={name}") for name in ("a", "moved", "b"))
    assert (a == moved, list(a.differences(b))) == (True, ["it began from other network.weights"])


HOLDER = """
import pathlib, sys
from tritlab.lab import lock
with lock.holding(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(("command", "folder"), [("train", "runs/table"), ("compare", "runs/table-compare")])
@pytest.mark.slow
def test_a_live_folder_is_refused_and_a_kill_frees_it(cli, stopped, command, folder):
    line = command, *TABLE, "--data", "trees.csv", *["--resume"] * (command == "train")
    stopped(*line)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], **pipes) as holder:
        holder.stdout.readline()
        before = contents()
        assert_refused(cli(*line), f"{folder} is in use")
        assert contents() == before
        holder.kill()
    assert (cli(*line).status, list(Path("runs").iterdir())) == (0, [Path(folder)])
    assert not list(Path("runs").rglob(lock.NAME))


@pytest.mark.slow
def test_a_run_holds_its_lock_while_it_trains(cli, monkeypatch):
    train_epoch, seen = Trainer.train_epoch, []

    def trying(self, on_step):
        for folder in {path.parent for path in Path("runs").rglob(lock.NAME)}:
            with pytest.raises(lock.BusyError), lock.holding(folder):
                pass
            seen.append(folder.name)
        train_epoch(self, on_step)

    monkeypatch.setattr(Trainer, "train_epoch", trying)
    assert [cli(command, *TABLE, "--data", "trees.csv").status for command in ("train", "compare")] == [0, 0]
    assert set(seen) == {"table", "table-compare", "seed-0"}


def test_runs_that_begin_at_once_get_a_folder_each(monkeypatch):
    settings, exists = recipe.load("digits"), Path.exists
    with claimed(None, "digits", settings, False) as first:
        # As if the second had looked just before the first made its folder.
        monkeypatch.setattr(Path, "exists", lambda path: path != first.path and exists(path))
        with claimed(None, "digits", settings, False) as second:
            assert (first.path.name, second.path.name) == ("digits", "digits-2")
    assert not exists(Path("runs"))


def test_only_the_first_process_of_torchrun_takes_a_folder(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with claimed(None, "digits", settings := recipe.load("digits"), False) as first:
        monkeypatch.setenv("RANK", "1")
        for out in first.path, None:
            with claimed(out, "digits", settings, False):
                assert list(Path("runs").iterdir()) == [first.path]


@pytest.mark.slow
def test_resuming_takes_the_latest_run_whatever_its_number(cli, stopped):
    def resumed():
        return json.loads(cli(*line, "--resume", "--json").out)["folder"]

    line = "train", *TABLE, "--data", "trees.csv"
    stopped(*line), stopped(*line)
    shutil.rmtree("runs/table")
    Path("runs/table-compare").mkdir(), Path("runs/table-2024").mkdir()
    assert resumed() == "runs/table-2"
    stopped(*line)
    assert resumed() == "runs/table"


@pytest.mark.parametrize("name", ["model.trit", "report.html", "weights.safetensors"])
@pytest.mark.sampled
def test_what_a_finished_run_lacks_is_written_again(train, monkeypatch, name):
    line = "table", "epochs=2", "network.width=4", "quantize.method=float", "--data", "trees.csv"
    train(*line)
    before = {path: data for path, data in contents().items() if path.suffix in (".trit", ".safetensors")}
    Path("runs/table", name).unlink()
    monkeypatch.delattr(Trainer, "train_epoch")
    train(*line, "--resume")
    assert (Path("runs/table", name).exists(), before.items() <= contents().items()) == (True, True)
