"""Small files that ask for much. Each is refused by a stated limit, well before memory runs out."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import safetensors.numpy

import tritlab
from support import scarcity
from support.runs import assert_refused
from tritlab import store
from tritlab.data import sets
from tritlab.data.tables import read_table

RELEASED = Path(__file__).parent / "compatibility" / "release-1"
SPARE = 2**29


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def node(op, *inputs, **fields):
    return {"op": op, "name": op, "inputs": list(inputs), **fields}


def pool(source, size=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0)):
    window = {"size": list(size), "stride": [1, 1], "dilation": list(dilation), "padding": list(padding)}
    return node("MaxPool", source, window=window)


CLAMP = {"low": 0.0, "high": None}
PROGRAMS = {
    "10,001 operations are past": ([1], [node("Clamp", at, **CLAMP) for at in range(10_001)]),
    "tensors of one input are past": (
        [1, 2**14, 2**14],
        [*(pool(0) for _ in range(4)), node("Add", 1, 2), node("Add", 3, 4), node("Add", 5, 6)],
    ),
    "padded input is past": ([1, 1, 1], [pool(0, [2**24] * 2, padding=[2**24 - 1] * 4)]),
    "operations, past": ([1, 1, 1], [pool(0, [2**13] * 2, padding=[2**13 - 1] * 4)]),
    "dilation and padding are past": ([1, 1], [pool(0, [1, 2**20], [1, 2], [0, 2**22, 0, 2**22])]),
    "malformed .KeyError: 'one'": ([1], [node("Divide", at, divisor={"tensor": "one"}) for at in range(2)]),
}


@pytest.mark.parametrize("message", PROGRAMS)
def test_a_program_that_asks_for_too_much(message):
    shape, nodes = PROGRAMS[message]
    store.save("m.trit", "program", 1, {"input_shape": shape, "nodes": nodes}, {"one": np.ones(1, np.float32)})
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match=f"m.trit is not a valid program.*{message}"):
        tritlab.load("m.trit")


def test_a_constant_that_many_nodes_read():
    nodes = [node("Input", shape=[1, 2**18]), node("Constant", array={"tensor": "c"})]
    nodes += [node("Pointwise", at + 1 if at else 0, 1, expression=0) for at in range(1000)]
    body = {"nodes": nodes, "outputs": [{"value": 1001}], "expressions": [[2, [], [["add", 0, 1]], 2]]}
    store.save("m.trit", "program", 2, body, {"c": np.ones((1, 2**18), np.float32)})
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match="1,052,672,000 bytes of tables"):
        tritlab.load("m.trit")


@pytest.mark.parametrize(
    ("shape", "only"), [([2**28], node("Clamp", 0, **CLAMP)), ([2**14, 2**14], node("Permute", 0, axes=[1, 0]))]
)
def test_loading_builds_nothing_of_a_tensors_size(shape, only):
    store.save("m.trit", "program", 1, {"input_shape": shape, "nodes": [only]}, {})
    with scarcity.memory(SPARE):
        assert tritlab.load("m.trit").input_shape == tuple(shape)


@pytest.mark.parametrize(("depth", "message"), [(40, "levels deep"), (100_000, "damaged")])
def test_deeply_nested_json(depth, message):
    header = f'{{"kind": "program", "version": 1, "body": {"[" * depth}{"]" * depth}}}'
    safetensors.numpy.save_file({}, "m.trit", {"tritlab": header})
    with pytest.raises(tritlab.Error, match=message):
        tritlab.load("m.trit")


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 100_000, "a = " + "[" * 40 + "]" * 40, "a." * 200_000 + "a = 1", "[" + "'a'." * 10**5, "#" * 2**21],
    ids=["unclosed", "nested", "dotted", "quoted", "long"],
)
def test_a_recipe_past_the_limits(cli, text):
    Path("r.toml").write_text(text)
    with scarcity.memory(SPARE):
        assert_refused(cli("train", "r.toml"), "past the limit")


def tar_header(size):
    member = tarfile.TarInfo("cifar-10-batches-bin/readme")
    member.size, member.type = size, tarfile.XHDTYPE
    return member.tobuf()


@pytest.mark.parametrize(
    ("name", "start", "packer"),
    [
        ("t.csv.gz", b"a,label\n", gzip),
        ("t.csv.bz2", b"a,label\n", bz2),
        ("t.csv.xz", b"a,label\n", lzma),
        ("idx/t10k-images-idx3-ubyte.gz", struct.pack(">HBB3I", 0, 8, 3, 2**20, 2**10, 2**10), gzip),
        ("cifar/test_batch.bin.gz", b"", gzip),
        ("cifar.tar.gz", tar_header(2**32), gzip),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_four_gigabytes_of_zeros(name, start, packer):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_bytes(packer.compress(start) + packer.compress(bytes(2**22)) * 2**10)
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match="unpacks to more than 200 times its size"):
        sets.load(Path(path.parts[0]), "test")


@pytest.mark.parametrize("name", ["set.npz", "t.xlsx"])
def test_a_zip_bomb(name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(2**27))
    with pytest.raises(tritlab.Error, match="unpacks to more than 200 times its size"):
        sets.load(Path(name), "test")


def test_an_array_that_is_only_announced():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**34,)})
    with zipfile.ZipFile("set.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match=r"set\.npz announces arrays that are too large"):
        sets.load(Path("set.npz"), "test")


@pytest.mark.parametrize(("word", "rows"), [("x" * 2**20, 2**12), ("x", 2**24)], ids=["long word", "long run"])
def test_a_parquet_bomb(word, rows):
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [word])
    pyarrow.parquet.write_table(pyarrow.table({"a": column}), "t.parquet", store_schema=False, write_statistics=False)
    with pytest.raises(tritlab.Error, match="unpacks to more than 200 times its size"):
        read_table("t.parquet")


def test_a_far_cell_is_refused_if_it_has_a_value_and_passed_over_if_only_formatted():
    book = openpyxl.Workbook()
    for row in ["a", "b"], [1, 2]:
        book.active.append(row)
    book.active["XFD100000"].number_format = "0.00"
    book.save("t.xlsx")
    with scarcity.memory(SPARE):
        assert read_table("t.xlsx").numbers("b").tolist() == [2]
    book.active["XFD100000"] = 1
    book.save("t.xlsx")
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match="spans more than 50,000,000 cells"):
        read_table("t.xlsx")


def test_a_text_table_of_absurd_width():
    Path("t.csv").write_text("a" + "," * 300_000 + "\n1\n")
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match="more than 200,000 columns"):
        read_table("t.csv", separator=",")
    Path("t.csv").write_text("a" + "," * 100_000 + "\n" + "1\n" * 10_000)
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match="past the limit of empty cells"):
        read_table("t.csv", separator=",")


def test_a_lap_model_is_not_built_before_its_shapes_are_seen_to_fit():
    contents = store.load(RELEASED / "default.laps", "perception model", 1)
    contents.body["layout"]["waypoints"] = 10**9
    store.save("m.laps", "perception model", 1, contents.body, contents.tensors)
    load = tritlab.laps.PerceptionClassifier.load
    with scarcity.memory(SPARE), pytest.raises(tritlab.Error, match="its tensors do not fit its description"):
        load("m.laps")


def test_an_image_is_never_run_as_postscript(cli):
    Path("x.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n{} loop\n")
    assert_refused(cli("run", RELEASED / "digits.trit", "x.png"), "not an image that can be read")


def test_a_folder_that_links_to_itself_is_listed_once():
    for name in "a", "b":
        Path("set", name).mkdir(parents=True)
        Path("set", name, "x.png").touch()
        Path("set", name, "again").symlink_to(Path("set", name).resolve())
    assert sets.load(Path("set"), "train").y.tolist() == [0, 1]
