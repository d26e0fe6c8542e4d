"""A full disk, a read-only folder, a kill, too little memory and a diverging loss lose nothing that was there."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tritlab
from compatibility.outputs import TABLE, unpack
from support import graphs, scarcity
from support.runs import assert_refused, options
from tritlab import store
from tritlab.lab import board, objective
from tritlab.lab.tasks.metrics import ACCURACY
from tritlab.lab.trainer import Epoch

RELEASED = Path(__file__).parent / "compatibility" / "release-1"
WRITERS = [
    "train run/recipe.toml --resume --out run",
    "export digits.trit --to onnx --out old.onnx",
    "export digits.trit --to qonnx --out old.onnx",
    "export digits.trit --to c --out old",
    "analyze digits.trit --target cortex-m4 --report analysis.html",
    "bags fit bags.csv --level format --out blend.bags",
    "bags predict blend.bags bags.csv --out bag-answers.csv",
    "bags predict blend.bags bags.csv --out bag-answers.xlsx",
    "laps fit laps.csv --score balance --waypoints 20 --no-cv --out default.laps",
    "laps explain default.laps laps.csv --out lap-answers.parquet",
    "theory xor --plot box.png",
]
RESUME = WRITERS[0].split()


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """A folder of earlier work, which any user can reach."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(RELEASED, name, dirs_exist_ok=True)
        monkeypatch.chdir(name)
        unpack(Path())
        tritlab.load("table.trit").export("old.onnx", to="onnx")
        tritlab.load("table.trit").export("old", to="c")
        yield Path(name)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "tensorboard" not in path.parts}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("line", WRITERS)
@pytest.mark.sampled
def test_a_full_disk_or_a_read_only_folder_changes_nothing(cli, folder, line, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:  # which also imports all that the command needs
        elsewhere.chdir(shutil.copytree(folder, tmp_path / "copy"))
        assert cli(*line.split()).status == 0
    before = contents(folder)
    for shortage, cause in (scarcity.disk(100), "File too large"), (scarcity.read_only(folder), "denied|read-only"):
        with shortage:
            outcome = cli(*line.split())
        assert outcome.status == 2
        assert any(words in outcome.err.splitlines()[-1] for words in cause.split("|")), outcome.err
        assert contents(folder) == before


KILLED = """
import os, shutil, signal, sys, tritlab

program, events = tritlab.load("digits.trit"), ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod")
write = {"file": lambda at: program.save(at + "/model.trit"), "folder": lambda at: program.export(at, "c", name="new")}
write["here"] = lambda at: os.chdir(at) or write["folder"](".")
for moment in range(0, 10**4, int(sys.argv[2])):
    shutil.copytree("old", f"killed/{moment}")
    if not os.fork():
        left = iter(range(moment, -10**6, -1))
        sys.addaudithook(lambda event, _: event in events and not next(left) and os.kill(os.getpid(), signal.SIGKILL))
        write[sys.argv[1]](f"killed/{moment}")
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.parametrize(("what", "stride"), [("file", 1), ("folder", 13)])
@pytest.mark.slow
def test_after_a_kill_at_any_moment_the_folder_is_the_old_or_the_new(what, stride):
    def visible(folder):
        return {path.relative_to(folder): data for path, data in contents(folder).items() if ".tmp" not in str(path)}

    shutil.copy("table.trit", "old/model.trit")
    Path("old/tritlab/notes.txt").write_text("mine")
    subprocess.run([sys.executable, "-c", KILLED, what, str(stride)], check=True)
    *killed, whole = sorted(Path("killed").glob("[!.]*"), key=lambda path: int(path.name))
    old, new = visible(Path("old")), visible(whole)
    assert old != new
    assert len(killed) >= 3
    for folder in killed:
        assert visible(folder) in (old, new)
        tritlab.load("table.trit").export(folder, to="c", name="old")
        assert visible(folder).keys() == old.keys()


@pytest.mark.slow
def test_an_export_killed_where_it_must_work_in_place_is_repaired_by_the_next():
    subprocess.run([sys.executable, "-c", KILLED, "here", "29"], check=True)
    folders = list(Path("killed").iterdir())
    assert len(folders) > 3
    for folder in folders:
        tritlab.load("table.trit").export(folder, to="c", name="old")
        assert {path.name for path in folder.glob("[!.]*")} == {path.name for path in Path("old").iterdir()}


@pytest.mark.parametrize(
    ("line", "room"),
    [
        ("bags fit bags.csv --level format --rule thesis --out blend.bags --report analysis.html", 40_000),
        ("bags predict blend.bags bags.csv --out bag-answers.csv --report analysis.html", 4000),
        ("laps explain default.laps laps.csv --out lap-answers.xlsx --report analysis.html", 10_000),
        (f"compare {TABLE} --out comparison", 20_000),
    ],
)
@pytest.mark.sampled
def test_room_for_one_output_but_not_for_all_changes_none(cli, folder, line, room):
    before = contents(folder)
    with scarcity.disk(room):
        outcome = cli(*line.split())
    assert (outcome.status, outcome.err.splitlines()[-1].endswith(".html: File too large.")) == (2, True), outcome.err
    assert contents(folder) == before


def test_a_long_workbook_on_a_full_disk_is_one_message():
    script = (
        "import pandas, resource, openpyxl, tritlab\nfrom tritlab.data.tables import write_table\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
        "try: write_table('long.xlsx', pandas.DataFrame({'x': range(5000)}))\n"
        "except tritlab.Error as error: print(error)"
    )
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("cannot write long.xlsx: File too large.\n", "")


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_under_tensorboards_log_is_one_error():
    with board.logging_to(Path("logs"), [Epoch(1.0, 0.5, None)], ACCURACY) as log, scarcity.disk(100):  # noqa: SIM117
        with pytest.raises(tritlab.Error, match="cannot write logs: File too large"):
            log()


def test_a_read_only_file_is_not_replaced(folder):
    program = tritlab.load("table.trit")
    Path("digits.trit").chmod(0o444)
    with scarcity.read_only(folder), pytest.raises(tritlab.Error, match="it is read-only"):
        program.save("digits.trit")


@pytest.mark.parametrize("step", [0, 8], ids=["first step", "last step"])
@pytest.mark.slow
def test_a_diverging_run_keeps_its_checkpoint_and_goes_on_at_a_lower_rate(cli, monkeypatch, step):
    before, prepare, steps = Path("run/checkpoint.safetensors").read_bytes(), objective.prepare_step, iter(range(99))

    def diverging(optimizer, factor, recipe):
        prepare(optimizer, np.inf if next(steps) == step else factor, recipe)

    with monkeypatch.context() as patched:
        patched.setattr(objective, "prepare_step", diverging)
        assert_refused(cli(*RESUME), "in epoch 6. The checkpoint from before it is kept. Lower learning_rate")
    assert Path("run/checkpoint.safetensors").read_bytes() == before

    rates = store.load("run/checkpoint.safetensors", "checkpoint", 1).body["rates"]
    outcome = cli(*RESUME, *options("learning_rate=0.001"))
    assert (outcome.status, "Up to epoch 5, learning_rate was 0.01" in outcome.err) == (0, True)
    lowered = store.load("run/checkpoint.safetensors", "checkpoint", 1).body["rates"]
    assert np.divide(lowered, rates) == pytest.approx([1, 1, 0.1])  # two layers' shadow weights, and the norms
    assert_refused(cli(*RESUME, *options("learning_rate=0.1")), "cannot resume")  # it is finished


@pytest.mark.slow
def test_a_run_out_of_memory_keeps_its_checkpoint_and_goes_on_in_smaller_batches(cli):
    y = np.arange(1100) % 2
    np.savez(
        "set.npz",
        x_train=y[:, None, None] * np.ones((32, 32), np.uint8),
        y_train=y,
        x_test=np.ones((4, 32, 32)),
        y_test=y[:4],
    )
    command = "train", "digits", "--data", "set.npz", "--out", "large", "--resume"
    command += (*options("epochs=1", "network.name=wide.py:net", "quantize.method=float"),)
    Path("wide.py").write_text(
        "from torch import nn\n"
        "def net(**_): return nn.Sequential(nn.Conv2d(1, 256, 1), nn.MaxPool2d(32), nn.Flatten(), nn.Linear(256, 2))"
    )
    with scarcity.memory(2**30):
        assert_refused(cli(*command, *options("batch_size=1100")), "not enough memory. Lower batch_size")
        assert store.load("large/checkpoint.safetensors", "checkpoint", 1).body["recipe"]["batch_size"] == 1100
        outcome = cli(*command, *options("batch_size=16"), "--json")
    assert json.loads(outcome.out)["kept_epoch"] == 1


def test_running_out_of_memory_elsewhere_is_an_error_with_advice(cli):
    program = tritlab.Program(graphs.chain((1, 1), graphs.ops.Select(2, np.zeros(2**20, np.int32))))
    with scarcity.memory(2**30), pytest.raises(tritlab.Error, match="Run fewer inputs"):
        program.run(np.zeros((1000, 1, 1)))
    with scarcity.memory(2**30):
        assert_refused(cli("analyze", "mlp", "--shape", "1,1000,1000"), "not enough memory. Close other programs")
