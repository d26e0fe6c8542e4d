"""What makes the commands one product."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tritlab
from compatibility.interface import commands
from support import graphs
from support.runs import assert_refused
from tritlab import progress

RELEASED = Path(__file__).parent / "compatibility" / "release-1"
TABLE_OPTIONS = {"--separator", "--decimal", "--encoding", "--sheet", "--header-row"}
FLAGS = {name: {flag for each in command.params for flag in each.opts} for name, command in commands()}


def test_every_command_prints_json_and_every_reader_of_tables_has_all_their_options():
    assert all("--json" in flags for flags in FLAGS.values())
    for name, flags in FLAGS.items():
        reads_tables = bool(flags & {"--data", "--label"}) or name.split()[1] in ("run", "bags", "laps")
        assert flags & TABLE_OPTIONS == (TABLE_OPTIONS if reads_tables else set()), name


def test_a_log_gets_progress_as_plain_lines(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", -1)
    with progress.showing_progress() as show:
        show(1, 4, "epoch 1/4")
    assert capsys.readouterr() == ("", " 25% epoch 1/4\n")


def test_both_packages_have_this_version_and_the_runtime_needs_less(cli):
    root = Path(__file__).parents[1]
    whole, runtime = (
        tomllib.loads((root / name / "pyproject.toml").read_text())["project"] for name in (".", "runtime")
    )
    assert cli("--version").out == f"tritlab {whole['version']}\n"
    assert runtime["version"] == whole["version"]
    assert set(runtime["dependencies"]) < set(whole["dependencies"])


def test_help_lists_every_command_whole_under_a_heading(cli):
    sections = {
        part.partition(":")[0]: re.findall(r"(?m)^  (\w+)", part) for part in cli("--help").out.split("\n\n")[3:]
    }
    assert sections["Make a program"] == ["compress", "convert", "train", "search"]
    assert sorted(name for names in sections.values() for name in names) == sorted({name.split()[1] for name in FLAGS})
    assert "..." not in cli("--help").out.partition("\n")[2]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tritlab", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ("Usage: tritlab" in done.stdout, "typer" in done.stderr.split()) == (True, True)
    assert {"torch", "numpy", "pandas", "matplotlib", "pydantic", "rich.console"}.isdisjoint(done.stderr.split())


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def russian(frame, path):
    """Cyrillic Windows text, which cannot be told from Western."""
    path.write_bytes(
        ("Отчёт\n\n" + frame.to_csv(index=False, sep=";", decimal=",")).replace("\n", "\r\n").encode("cp1251")
    )
    return "--encoding", "cp1251"


def unicode_text(frame, path):
    frame.rename(columns=str.upper).to_csv(path, index=False, sep="\t", encoding="utf-16")
    return ()


@pytest.mark.usefixtures("elsewhere")
@pytest.mark.parametrize("save", [russian, unicode_text])
@pytest.mark.parametrize(
    ("line", "table", "part"),
    [
        ("train table --data {} --ignore bag --set epochs=1 --set network.width=4", "bags.csv", "history"),
        ("run table.trit {}", "bags.csv", -1),
        ("eval table.trit --data {}", "bags.csv", "accuracy"),
        ("bags predict blend.bags {}", "bags.csv", "bags"),
        ("theory separable {}", "bags.csv", "tests"),
        ("laps explain default.laps {}", "laps.csv", "scores"),
    ],
)
@pytest.mark.sampled
def test_a_table_as_windows_saves_it_gives_the_clean_ones_result(cli, line, table, part, save):
    frame = pd.read_csv(table).replace({"virgin": "новый"} if line.startswith("theory") else {})
    frame.to_csv(table, index=False)
    clean = json.loads(cli(*line.format(table).split(), "--json").out)
    flags = save(frame, Path(table))
    assert json.loads(cli(*line.format(table).split(), *flags, "--json").out)[part] == clean[part]


@pytest.mark.usefixtures("elsewhere")
def test_a_recipe_from_windows(cli):
    from tritlab.lab.recipe import load

    clean, text = load("run/recipe.toml"), Path("run/recipe.toml").read_text()
    Path("r.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert load("r.toml") == clean
    Path("r.toml").write_text(text, "utf-16")
    assert_refused(cli("train", "r.toml"), "Save it again as UTF-8")
    Path("r.toml").write_text("epochs =\u00a05", "utf-8")
    assert_refused(cli("train", "r.toml"), r"It reads 'epochs =\xa05'")
    for path in r"C:\data\photos", r"new\tables":
        Path("r.toml").write_text(f'data.path = "{path}"')
        assert_refused(cli("train", "r.toml"), "in 'single quotes'")


def test_output_that_is_not_unicode_does_not_fail(elsewhere):
    tritlab.Program(graphs.chain((1,), classes=("猫",))).save("m.trit")
    np.save("x.npy", np.zeros(1))
    command = [sys.executable, "-m", "tritlab", "run", "m.trit", "x.npy"]
    done = subprocess.run(command, capture_output=True, env={"PYTHONIOENCODING": "ascii"}, check=False)
    assert (done.returncode, b"\t?\t" in done.stdout) == (0, True)
