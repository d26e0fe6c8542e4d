"""The web export, in Node and in headless Chromium. `make test-web` runs these."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from export import cases
from support import assert_same_outputs, blocks, branching, decoders, graphs, sequences
from tritlab.bench import subjects
from tritlab.bench.samples import sample_arrays
from tritlab.export.web import compiler
from tritlab.ir import ops
from tritlab.ir.builder import Builder, apply
from tritlab.ir.preprocessing import Preprocessing
from tritlab.ir.primitives import PRIMITIVES
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.runtime import Program, engine_of, graph_of

pytestmark = pytest.mark.web

NAMES = ("<img src=x onerror=alert(1)>", '</script>"\\ ${x} `', "Größe 猫\u2028")


def node(folder, script):
    command = ["node", "--input-type=module", "-e", script]
    return json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


def serving(folder):
    from web.browser import serving

    return serving(folder)


def programs():
    """Yield graphs of every kind, each with a list of its inputs."""
    single = [*map(graphs.random_case, range(90)), *map(graphs.narrow_case, range(50))]
    single += [*map(blocks.block_case, range(50)), *cases.EDGES.values()]
    for inputs in graphs.TERNARY, Levels(0, 7), Levels(0, 17), graphs.BYTE:
        single += [blocks.extreme_case(inputs, *shape) for shape in blocks.EXTREME[::3]]
    single += [graphs.aligned_case(*case, rows=1 + 4 * (i % 2))[:2] for i, case in enumerate(graphs.ALIGNED)]
    single += [(graph, x) for kind in decoders.TABLES[:2] for graph, x, _ in decoders.table_cases(*kind)]
    yield from ((graph, [x]) for graph, x in single)
    yield from map(branching.branching_case, range(120))
    yield from map(branching.primitive_case, PRIMITIVES)
    yield from map(cases.special_case, range(40))
    yield from map(sequences.sequence_case, range(60))
    for name, options in ("resnet18", {"width": 32, "size": 64}), ("mobilenet_v3_small", {"size": 64}):
        graph = graph_of(subjects.build(name, **options))
        yield graph, sample_arrays(graph, 2)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A folder of exports and their inputs, and a function that checks what came of them."""
    folder, records, expected = tmp_path_factory.mktemp("cases"), [], []
    for index, (graph, inputs) in enumerate(programs()):
        program = Program(graph)
        program.export(folder / str(index), to="web")
        arrays = [x.astype(str(graph.types[value].element)) for x, value in zip(inputs, graph.inputs, strict=True)]
        outputs = engine_of(program).run(arrays, 1, "reference")
        expected.append(
            [y.astype(str(graph.types[o.value].element)) for y, o in zip(outputs, graph.outputs, strict=True)]
        )
        records.append(
            {
                "folder": str(index),
                "isFlat": graph.is_flat,
                "inputs": [{"type": x.dtype.name, "data": base64.b64encode(x.tobytes()).decode()} for x in arrays],
                "length": arrays[graph.sequences[0]].shape[1] if graph.lengths else None,
            }
        )
    (folder / "cases.json").write_text(json.dumps(records))
    shutil.copy(Path(__file__).with_name("replay.mjs"), folder)

    def check(results):
        for index, (found, outputs) in enumerate(zip(results, expected, strict=True)):
            pairs = zip(found, outputs, strict=True)
            assert_same_outputs(
                [np.frombuffer(base64.b64decode(x), y.dtype).reshape(y.shape) for x, y in pairs], outputs, index
            )

    return folder, check


def test_every_kind_of_program_gives_its_bits_in_node(recorded):
    folder, check = recorded
    script = """import { readFileSync } from "node:fs"; import { replay } from "./replay.mjs";
        console.log(JSON.stringify(await replay(JSON.parse(readFileSync("cases.json")))));"""
    check(node(folder, script))


def test_every_kind_of_program_gives_its_bits_in_chromium(recorded):
    folder, check = recorded
    with serving(folder) as (page, address):
        page.goto(address)
        check(
            page.evaluate("async () => (await import('/replay.mjs')).replay(await (await fetch('/cases.json')).json())")
        )


def test_the_runtime_is_under_250_kb():
    assert len(compiler.runtime()) < 250_000


def by_colour():
    """Return a program that scores a picture's red, green and blue."""
    weights = Weights.pack(np.repeat(np.eye(3, dtype=np.int8), 24, axis=1), graphs.TERNARY)
    steps = ops.Quantize(1 / 64, graphs.INT8), ops.Reshape((1, 72)), ops.Dense(weights=weights), graphs.affine(0.01, 0)
    how = Preprocessing(1.0, crop=1.0, mean=(0.5,), std=(0.5,))
    return Program(graphs.chain((3, 4, 6), *steps, classes=NAMES, preprocessing=how))


def failures(folder, *calls):
    attempts = "".join(f"try {{ {call}; said.push(null); }} catch (e) {{ said.push(String(e)); }}\n" for call in calls)
    start = 'import { load } from "./model.mjs"; const said = []; const { run } = await load();'
    return node(folder, f"{start}\n{attempts} console.log(JSON.stringify(said));")


def test_a_wrong_input_throws_an_error_that_names_the_cause(tmp_path):
    by_colour().export(tmp_path, to="web")
    arrays = "new Float32Array(73)", "[]", "[[1]]", "'x'", "new Float32Array(72).fill(NaN)", "new Uint8Array(144)"
    size, empty, nested, text, nan, fine = failures(tmp_path, *(f"run({x})" for x in arrays))
    assert size == "RangeError: the input has 73 values, and the model takes 72 (3 × 4 × 6) for each input."
    assert "has 0 values" in empty
    assert nested == text == "TypeError: the input must be a flat array of numbers, such as a Float32Array."
    assert "NaN" in nan
    assert fine is None


def test_named_tensors_are_checked(tmp_path):
    builder = Builder()
    table = ops.Embedding(weights=Weights.pack(np.ones((3, 4), np.int8), graphs.TERNARY))
    y = apply(table, builder.input((2,), "int32")) + builder.input((2, 4))
    Program(builder.graph(y, input_structure=Structure("dict", (TENSOR, TENSOR), ("ids", "__proto__")))).export(
        tmp_path, "web"
    )
    rest = '["__proto__"]: new Float32Array(8)'
    given = [f"{{ids: {ids}, {rest}}}" for ids in ("[1n, 2n]", "[0.5, 1]", "[0, 3]", "[0, 1, 0, 1]")]
    fine, fraction, index, batches, missing = failures(tmp_path, *(f"run({x})" for x in (*given, "{ids: [0, 1]}")))
    assert fine is None
    assert fraction == 'RangeError: the tensor "ids" must hold 32-bit integers, not 0.5.'
    assert "outside its table" in index
    assert "the batches differ" in batches
    assert missing == 'TypeError: this model takes an object with the tensors ["ids","__proto__"], not ["ids"].'
    assert '"ids": Int32Array | Numbers' in (tmp_path / "model.d.mts").read_text()


def test_a_batch_past_the_runtimes_room_goes_in_pieces(tmp_path):
    Program(graphs.chain((100_000,), graphs.affine(2, 1))).export(tmp_path, to="web")
    script = """import { load } from "./model.mjs"; const x = Float32Array.from({ length: 5e6 }, (_, i) => i);
        console.log((await load()).run(x).every((y, i) => y === 2 * i + 1));"""
    assert node(tmp_path, script) is True


def test_a_file_that_is_cut_short_is_named(tmp_path):
    by_colour().export(tmp_path, to="web")
    (tmp_path / "model.bin").write_bytes((tmp_path / "model.bin").read_bytes()[:100])
    script = 'import { load } from "./model.mjs"; load().catch((e) => console.log(JSON.stringify(e.message)));'
    assert node(tmp_path, script).startswith("model.bin has 100 bytes")


def test_the_page_classifies_what_is_chosen_dropped_or_drawn_and_names_stay_text(tmp_path):
    by_colour().export(tmp_path, to="web")
    wide = Image.new("RGB", (400, 40), "red")  # of which the model sees only the centre
    wide.paste("blue", (160, 0, 240, 40))
    wide.save(tmp_path / "wide.png")
    Image.new("RGB", (9, 9), "lime").save(tmp_path / "green.png")
    drop = """async (name) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([await (await fetch(name)).blob()], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true })); }"""
    with serving(tmp_path) as (page, address):

        def wait_for_best(name):
            page.wait_for_function("(name) => document.querySelector('li bdi')?.textContent === name", arg=name)

        page.goto(address)
        page.wait_for_selector("canvas")
        page.set_input_files("#file", tmp_path / "wide.png")
        wait_for_best(NAMES[2])
        page.evaluate(drop, "green.png")
        wait_for_best(NAMES[1])
        page.evaluate(drop, "model.json")
        assert "model.json is not a picture" in page.wait_for_selector(".error").text_content()
        page.click("#clear")
        assert not page.locator("li").count()
        page.click("canvas")
        assert sorted(page.locator("li bdi").all_text_contents()) == sorted(NAMES)
        assert not page.locator("img").count()


def test_the_page_of_another_kind_of_model_says_what_it_takes(tmp_path):
    Program(cases.labelled()).export(tmp_path, to="web")
    with serving(tmp_path) as (page, address):
        page.goto(address)
        assert "input (float32)" in page.wait_for_selector("text=It takes").text_content()
