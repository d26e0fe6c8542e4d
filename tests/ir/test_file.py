import contextlib
import copy
import errno
import os
import zlib

import numpy as np
import pytest
import safetensors.numpy

import tritlab
from support import assert_same_bits, assert_same_outputs, branching, graphs, sequences
from tritlab import store
from tritlab.ir import deflated, file, ops
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.runtime import Program, graph_of


@pytest.fixture
def path(tmp_path):
    weights = Weights.pack(graphs.values(np.random.default_rng(0), graphs.TERNARY, (2, 1, 3, 3)), graphs.TERNARY)
    thresholds = np.array([[-1, 1], [0, 2]], np.int32)
    graph = graphs.chain(
        (1, 4, 4),
        ops.Quantize(0.5, graphs.TERNARY),
        ops.Conv(weights=weights, window=Window((3, 3)), thresholds=thresholds, levels=graphs.TRIT),
        ops.MaxPool(Window((2, 2)), np.array([True, False])),
        graphs.CAST,
        lambda x: x.at_least(0.0),
        graphs.affine([2, 3], 0.5),
        ops.Reshape((1, 2)),
        classes=("<b>größe</b>", "猫"),
    )
    Program(graph).save(tmp_path / "model.trit")
    return tmp_path / "model.trit"


def test_random_programs_load_as_they_were_saved(tmp_path):
    for seed in range(180):
        graph, x = [graphs.random_case, branching.branching_case, sequences.sequence_case][seed % 3](seed)
        inputs = x if seed % 3 else [x]
        Program(graph).save(tmp_path / "model.trit")
        loaded = tritlab.load(tmp_path / "model.trit")
        assert_same_outputs(branching.run(loaded, inputs), branching.run(Program(graph), inputs))
        assert file.dumps(graph_of(loaded)) == file.dumps(graph)


def test_five_trits_make_a_byte_lowest_first():
    assert Weights.pack(np.array([[1, 0, -1, -1, 1, 0]]), graphs.TERNARY).data.tolist() == [2 + 3 + 2 * 81, 1]


@pytest.mark.parametrize("levels", [graphs.BINARY, graphs.TERNARY, Levels(-3, 3), Levels(-3, 3, 2), graphs.INT8])
def test_packing_loses_nothing(levels):
    codes = graphs.values(np.random.default_rng(0), levels, (7, 143))
    np.testing.assert_array_equal(Weights.pack(codes.T, levels).unpack(), codes.T)


def test_a_transposed_array_loads_equal(tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    store.save(tmp_path / "file", "test", 1, {}, {"a": array})
    np.testing.assert_array_equal(store.load(tmp_path / "file", "test", 1).tensors["a"], array)


def test_every_cut_and_every_changed_byte_is_refused(path):
    whole = path.read_bytes()
    assert tritlab.load(path).classes == ["<b>größe</b>", "猫"]
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        with pytest.raises(tritlab.Error, match="cut short"):
            tritlab.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(tritlab.Error):
            tritlab.load(path)


def test_the_message_says_what_is_wrong(path):
    whole = path.read_bytes()
    for data, message in [
        (whole[:-1] + bytes([whole[-1] ^ 1]), "do not match their checksum"),
        (store.dumps("program", 3, {}, {}), "version 3, newer than this tritlab"),
        (store.dumps("checkpoint", 1, {}, {}), "holds a checkpoint, not a program"),
        (safetensors.numpy.save({"a": np.ones(1)}), "safetensors file, but not a tritlab program"),
        (b"PK\3\4" + bytes(99), "not a tritlab program"),
    ]:
        path.write_bytes(data)
        with pytest.raises(tritlab.Error, match=message):
            tritlab.load(path)
    with pytest.raises(tritlab.Error, match="No such file"):
        tritlab.load(path.with_name("absent.trit"))
    with pytest.raises(tritlab.Error, match="Is a directory"):
        tritlab.load(path.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda body, _: body["nodes"][0].update(shape=[1, 1, 2**20, 2**20]), "past the limit"),
        (lambda body, _: body["nodes"][2]["weights"].update(shape=[2**20, 1, 3, 3]), "must be uint8 of shape"),
        (lambda body, _: body["nodes"][2]["window"].update(padding=[2**24] * 4), "past the limit"),
        (lambda body, _: body["nodes"][2].update(inputs=[4]), "its inputs must be"),
        (lambda body, _: body["nodes"][3]["window"].update(padding=[2, 0, 0, 0]), "nothing but padding"),
        (lambda body, _: body["nodes"][4].update(op="Exec"), "'Exec', which this tritlab does not know"),
        (lambda body, _: body["expressions"][1][2][0].__setitem__(0, "sin"), "the primitive 'sin' is unknown"),
        (lambda body, _: body["expressions"][1][2][0].__setitem__(1, 2), "its operands must be"),
        (lambda body, _: body["outputs"][0].update(value=3), "an output cannot be quantized"),
        (lambda _, tensors: tensors["2.weights.data"].fill(250), "encodes no quantized values"),
        (lambda _, tensors: tensors.pop("2.thresholds"), "malformed"),
    ],
)
def test_absurd_contents_are_refused_though_the_checksum_holds(path, change, message):
    contents = deflated.inflate(store.load(path, "program", file.VERSION), "")
    change(contents.body, contents.tensors)
    store.save(path, "program", file.VERSION, contents.body, contents.tensors)
    with pytest.raises(tritlab.Error, match=message):
        tritlab.load(path)


def test_a_small_program_is_deflated_and_a_large_one_is_not(path):
    graph = file.load(path)
    assert path.stat().st_size < 0.7 * len(file.dumps(graph, may_deflate=False))
    weights = Weights.pack(np.ones((1100, 1000), np.int8), graphs.INT8)
    large = graphs.chain((1000,), ops.Quantize(0.5, graphs.TERNARY), ops.Dense(weights=weights))
    assert file.dumps(large) == file.dumps(large, may_deflate=False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"not zlib", "deflated part is malformed"),
        (zlib.compress(b"not safetensors"), "deflated part is malformed"),
        (zlib.compress(bytes(2**24)), "past the limit"),
        (zlib.compress(b"some bytes")[:-3], "cut short"),
        (zlib.compress(safetensors.numpy.save({"a": np.ones(1)})), "malformed"),
        (zlib.compress(safetensors.numpy.save({"body": np.frombuffer(b"[" * 10**5, np.uint8)})), "malformed"),
    ],
    ids=range(6),
)
def test_a_bad_deflated_part_is_refused(path, data, message):
    store.save(path, "program", file.VERSION, {"deflated": True}, {"deflated": np.frombuffer(data, np.uint8)})
    with pytest.raises(tritlab.Error, match=message):
        tritlab.load(path)


def places(value):
    """Yield each container within JSON, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.slow
def test_any_entry_replaced_by_anything_is_refused_or_runs_as_the_reference(path):
    contents = deflated.inflate(store.load(path, "program", file.VERSION), "")
    ran = 0
    for container, key in places(contents.body):
        original = container[key]
        for value in None, -1, 0, 2, 2**40, 0.5, True, "x", [], [1, 1], {}, {"tensor": "2.thresholds"}:
            container[key] = copy.copy(value)
            path.write_bytes(store.dumps("program", file.VERSION, contents.body, contents.tensors))
            with contextlib.suppress(tritlab.Error):
                program = tritlab.load(path)
                x = np.random.default_rng(0).standard_normal((2, *program.input_shape))
                assert_same_bits(program.run(x), program.run(x, backend="reference"))
                ran += 1
        container[key] = original
    assert ran > 10


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(tritlab.Error, match="No space left"):
        Program(graphs.random_case(0)[0]).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_follows_a_link_and_replaces_only_ordinary_files(path):
    program, link, pipe = Program(graphs.random_case(0)[0]), path.with_name("link"), path.with_name("pipe")
    link.symlink_to(path)
    program.save(link)
    assert link.is_symlink()
    assert tritlab.load(path).input_shape == program.input_shape
    os.mkfifo(pipe)
    for target in pipe, path.parent:
        with pytest.raises(tritlab.Error, match="not an ordinary file"):
            program.save(target)
