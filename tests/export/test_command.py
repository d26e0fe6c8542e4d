"""`tritlab export` and `Program.export`: what they write, what they refuse, and what they leave alone."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tritlab
from export import cases
from support import graphs
from tritlab.export import folder, onnx_file
from tritlab.export.c import project
from tritlab.ir import ops
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.runtime import Program


@pytest.fixture
def program():
    return Program(cases.labelled())


@pytest.fixture
def model(program, tmp_path):
    program.save(tmp_path / "model.trit")
    return tmp_path / "model.trit"


def contents(root):
    return {path.relative_to(root): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def refused(root, match, program, *arguments, **options):
    before = contents(root)
    with pytest.raises(tritlab.Error, match=match):
        program.export(*arguments, **options)
    assert contents(root) == before


@pytest.mark.parametrize("to", ["onnx", "qonnx"])
def test_the_command_writes_a_file(cli, model, to):
    out = model.with_suffix(".onnx")
    result = json.loads(cli("export", model, "--to", to, "--out", out, "--json").out)
    assert result == {"path": str(out), "to": to, "file_bytes": out.stat().st_size}


def test_the_command_writes_a_folder_named_for_the_model(cli, model, tmp_path):
    out = tmp_path / "Key words"
    result = json.loads(cli("export", model, "--to", "c", "--out", out, "--input-type", "uint8", "--json").out)
    header = (out / "key_words.h").read_text()
    assert f"#define KEY_WORDS_RAM_BYTES {result['ram_bytes']}\n" in header
    assert "int key_words_run(const uint8_t *input" in header
    assert (
        f"{result['ram_bytes']} bytes" in cli("export", model, "--to", "c", "--out", out, "--input-type", "uint8").out
    )


def test_a_mistake_is_one_message(cli, model, tmp_path):
    outcome = cli("export", model, "--to", "onx", "--out", tmp_path / "out")
    assert (outcome.status, outcome.err) == (2, "error: unknown export target 'onx'. Did you mean 'onnx'?\n")


@pytest.mark.parametrize("host", [False, True])
def test_the_runtime_is_copied_as_it_is(program, tmp_path, host):
    program.export(tmp_path / "out", to="c", host=host)
    sources = {path.read_bytes() for path in project.runtime_sources().rglob("*") if path.is_file()}
    copies = {path.read_bytes() for path in (tmp_path / "out" / "tritlab").rglob("*") if path.is_file()}
    assert copies <= sources
    assert (project.runtime_sources() / "kernels" / "scalar" / "primitives.h").read_bytes() in copies


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"to": "c", "int2": True}, "int2 option applies to the target onnx"),
        ({"to": "qonnx", "int2": True}, "int2 option applies to the target onnx"),
        ({"to": "onnx", "host": True}, "host option applies to the target c"),
        ({"to": "onnx", "name": "a"}, "name option"),
        ({"to": "onnx", "input_type": "uint8"}, "input type option"),
        ({"to": "c", "input_type": "int16"}, "unknown input type"),
        ({"to": "c", "name": 3}, "name must be text"),
    ],
)
def test_options_are_checked(program, tmp_path, options, match):
    refused(tmp_path, match, program, tmp_path / "out", **options)


@pytest.mark.parametrize("to", ["onnx", "c"])
def test_paths_are_checked(program, model, tmp_path, to):
    refused(tmp_path, "No such file or directory", program, tmp_path / "missing" / "out", to)
    refused(tmp_path, "must name a file or a folder", program, "", to)
    refused(tmp_path, "a file has that name|not an earlier export", program, model, to)


def test_what_a_target_cannot_express_is_refused_by_name(program, tmp_path, monkeypatch):
    refused(tmp_path, r"class name 'a\\x00b'", Program(cases.labelled(["a\0b", "c"])), tmp_path / "out", "c")

    far = Window((1, 1), stride=(2**24, 1), padding=(2**24, 0, 0, 0))
    layer = ops.Conv(weights=Weights.pack(np.ones((1, 16, 1, 1)), None), window=far)
    refused(
        tmp_path, "n0 for a microcontroller.*2 GiB", Program(graphs.chain((16, 1, 1), layer)), tmp_path / "out", "c"
    )

    monkeypatch.setattr(onnx_file, "_MAX_BYTES", 100)
    layer = ops.Dense(weights=Weights.pack(np.ones((10, 11)), graphs.TERNARY))
    large = Program(graphs.chain((11,), ops.Quantize(1.0, graphs.TRIT), layer))
    for to in "onnx", "qonnx":
        refused(tmp_path, rf"n1 \(Dense\) to {to}.*2 GiB", large, tmp_path / "out", to)
    large.export(tmp_path / "out", "onnx", int2=True)


def test_a_new_export_replaces_the_last_and_keeps_other_files(program, tmp_path):
    program.export(tmp_path / "out", to="c", name="old", host=True)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    for name in "out", "fresh":
        program.export(tmp_path / name, to="c", name="new")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh") | {Path("notes.txt"): b"mine"}


@pytest.mark.parametrize("exported", [False, True])
def test_a_users_file_is_never_lost(program, tmp_path, exported):
    if exported:
        program.export(tmp_path, to="c")
    (tmp_path / "example.c").write_text("my work")
    refused(tmp_path, "example.c is not as an export left it", program, tmp_path, "c")


def test_an_exported_folder_stays_itself_with_all_that_the_user_put_in_it(program, tmp_path, monkeypatch):
    program.export(out := tmp_path / "out", to="c", name="old")
    (out / "build" / "empty").mkdir(parents=True)
    (out / "build" / "main.o").write_text("mine")
    (out / "link").symlink_to("absent")
    places = out, out / "build", out / "build" / "empty", out / "build" / "main.o", out / "link"
    before, apply = [path.lstat().st_ino for path in places], folder._apply

    def while_the_user_saves(*arguments):
        assert (out / "old.c").exists()
        (out / "notes.txt").write_text("meanwhile")
        apply(*arguments)
        assert not (out / "new.c").exists()

    monkeypatch.setattr(folder, "_apply", while_the_user_saves)
    program.export(out, to="c", name="new")
    assert [path.lstat().st_ino for path in places] == before
    assert ((out / "notes.txt").read_text(), (out / "new.c").exists()) == ("meanwhile", True)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("call", ["os.link", "tritlab.export.stand_in._exchange"])
def test_a_file_system_that_cannot_link_or_exchange_gets_its_export(program, tmp_path, monkeypatch, call):
    def unsupported(*_):
        raise OSError(95, "Operation not supported")

    program.export(tmp_path / "out", to="c", name="old")
    monkeypatch.setattr(call, unsupported)
    for name in "out", "fresh":
        program.export(tmp_path / name, to="c", name="new")
    assert (contents(tmp_path / "out"), len(list(tmp_path.iterdir()))) == (contents(tmp_path / "fresh"), 2)


def test_a_newer_manifest_is_refused(program, tmp_path):
    (tmp_path / folder.MANIFEST).write_text('{"version": 2, "files": {}}')
    refused(tmp_path, "newer than this tritlab", program, tmp_path, "c")


@pytest.mark.parametrize(("is_drafted", "calls"), [(False, 3), (True, 0), (True, 25)])
def test_a_failure_midway_changes_nothing(program, tmp_path, monkeypatch, is_drafted, calls):
    program.export(tmp_path / "out", to="c", name="old")
    original, count = Path.replace, iter(range(10**6))

    def failing(source, target):  # a draft is written whole, and then moved into the folder
        if (source.suffix == ".new") == is_drafted and next(count) == calls:
            raise OSError(28, "No space left on device")
        return original(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    refused(tmp_path, "No space left", program, tmp_path / "out", "c", host=True)


def test_exporting_imports_no_torch_and_c_needs_no_onnx(model):
    script = (
        "import sys, tritlab; program = tritlab.load('model.trit'); program.export('c', to='c');"
        "assert 'onnx' not in sys.modules; program.export('model.onnx', to='onnx'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=model.parent, check=True)


def test_the_missing_extra_is_named(program, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    refused(tmp_path, "'export' extra", program, tmp_path / "out", "onnx")
