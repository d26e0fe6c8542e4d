"""Each benchmark runs to its last line at a tiny size, so that none rots. No figure is judged."""

import shutil
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tritlab.data import sets

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))
SENTENCE = "the user and the assistant talk of this and that"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a call that runs a benchmark in an empty folder, with other values for some of its globals."""
    monkeypatch.chdir(tmp_path)

    def call(name, arguments="", **changes):
        module = import_module(f"benchmarks.{name}")
        for key, change in changes.items():
            monkeypatch.setattr(module, key, change(getattr(module, key)) if callable(change) else change)
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        module.main()
        return capsys.readouterr().out

    return call


def first(things):
    return dict(list(things.items())[:1]) if isinstance(things, dict) else things[:1]


def keeping(*keys):
    return lambda table: {key: table[key] for key in keys}


def tiny_layers(_):
    from benchmarks.by_kernel import layer

    return {"convolution": layer(8, 8, 8), "dense": layer(64, 0, 8)}


def one_epoch(cases):
    return {"diabetes": lambda folder: [*cases["diabetes"](folder), "--set", "epochs=1"]}


# name: its arguments, the globals that are changed, and words from the end of its output
TINY = {
    "analysis_counts": ("", {}, "of all 17 blocks"),
    "analysis_device": ("", {"SMALL": first}, "mlp 64 on 1x8x8"),
    "analysis_latency": ("", {"SMALL": first, "LARGE": [], "real_programs": lambda _: lambda _: {}}, "median error"),
    "analysis_table": ("--data digits --inputs 300 --report page.html", {"EPOCHS": 1}, "ternary ANN"),
    "bags_scale": ("", {"CASES": [(2000, 20, 2, 2, 0.01, "blend")], "READ_ROWS": 4000}, "table.parquet"),
    "by_function": ("", {"FUNCTIONS": keeping("nothing", "GELU"), "ROUNDS": 1}, "| GELU |"),
    "by_kernel": ("", {"LAYERS": tiny_layers, "ROUNDS": 1}, "| dense |"),
    "growth": ("layers", {}, "| `analyze` |"),
    "image_folder": ("--images 10", {}, "100 images"),
    "speed": ("--only mobilenet_v2-176 --only digits --rounds 1", {}, "digits"),
    "tasks": ("runs", {"CASES": one_epoch}, "diabetes"),
    "theory_curvature": ("", {"IMAGES": 20, "WIDTHS": [8]}, "One product"),
    "training_step": (
        "--width 2 --batch 16 --rounds 1",
        {"SUBJECTS": keeping("float", "Brevitas", "tritlab, hard")},
        "hard",
    ),
}
ON_PUBLIC_DATA = {
    "bags_accuracy": ("", {"SETS": keeping("musk1")}, "its bags caught"),
    "laps_imola": ("pace", {}, "right of 42"),
    "theory_monks": ("--networks 1", {"PROBLEMS": keeping(3)}, "MONK 3"),
}


def test_every_benchmark_is_run_here():
    files = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("benchmarks/*/__main__.py")]
    scripts = {path.relative_to(ROOT).parts[1].removesuffix(".py") for path in files if "def main(" in path.read_text()}
    tests = {name.removeprefix("test_") for name in globals()}
    assert scripts - {*TINY, *ON_PUBLIC_DATA, *tests} == set()


@pytest.mark.benchmarks
@pytest.mark.parametrize("name", TINY | ON_PUBLIC_DATA)
def test_it_runs(run, name, request):
    if name in ON_PUBLIC_DATA:
        request.getfixturevalue("public_data")
    arguments, changes, ending = (TINY | ON_PUBLIC_DATA)[name]
    assert ending in run(name, arguments, **changes)


@pytest.mark.benchmarks
def test_attention_speed(run):
    import transformers

    def tiny(subjects):
        config = transformers.BertConfig(
            hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
        )
        return {"minilm": subjects["minilm"]._replace(build=partial(transformers.BertModel, config))}

    assert "against float in torch" in run("attention_speed", "--rounds 1 --torch", SUBJECTS=tiny)


@pytest.mark.benchmarks
def test_compression(run, tmp_path, monkeypatch):
    from support import trained

    monkeypatch.setenv("TRITLAB_DATA", str(tmp_path))
    trained.save_text_model(tmp_path / "bert")
    (tmp_path / "text").mkdir()
    random = np.random.default_rng(0)
    for name in "sst2_train.tsv", "sst2_dev.tsv":
        lines = (f"{' '.join(random.choice(trained.WORDS, 6))}\t{row % 2}\n" for row in range(60))
        (tmp_path / "text" / name).write_text("".join(lines))
    cases = {"bert": import_module("benchmarks.compression").Case("a BERT", str(tmp_path / "bert"), 8, "sst2")}
    run("compression", "compress runs", CASES=cases, command=lambda full: lambda words: full([*words, "--steps", 0]))
    assert "| a BERT |" in run("compression", "compare runs --chart chart.png", ROUNDS=1)


@pytest.mark.benchmarks
def test_language_quality(run, tmp_path, monkeypatch):
    from support import language

    monkeypatch.setenv("TRITLAB_DATA", str(tmp_path))
    (tmp_path / "text").mkdir()
    (tmp_path / "text" / "wikitext2_valid.txt").write_text(f"{SENTENCE}\n" * 300)
    language.float_model(**language.SMALL).save_pretrained("llama")
    language.tokenizer().save_pretrained("llama")
    assert "float: perplexity" in run("language_quality", "runs 10 --steps 0", MODEL="llama", WINDOW=16, WINDOWS=2)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"ENGINES": ["tritlab", "tritlab"]}, marks=pytest.mark.benchmarks, id="beside itself"),
        pytest.param({}, marks=pytest.mark.llama_cpp, id="beside llama.cpp"),
    ],
)
def test_language_speed(run, changes):
    def tiny(shapes):
        return {"tiny": shapes["large"]._replace(layers=1, hidden=256, inner=256, heads=4, key_heads=4)}

    assert "peak memory" in run("language_speed", "runs --rounds 1", SHAPES=tiny, **changes)


@pytest.mark.benchmarks
def test_microcontroller(run, monkeypatch):
    networks = import_module("benchmarks.microcontroller.networks")
    monkeypatch.setattr(networks, "NETWORKS", keeping("autoencoder")(networks.NETWORKS))
    assert "times_fewer" in run("microcontroller.__main__", "--cores m4")


@pytest.mark.hub
def test_model_zoo(run):
    assert "1 of 1 are exact" in run("model_zoo", "timm/test_resnet")


@pytest.mark.benchmarks
def test_text_accuracy(run):
    for part in "train", "test":
        Path(f"banking77_{part}.csv").write_text("text,category\n" + f"{SENTENCE},a\nmy card,b\n" * 20)
    assert "(0 mismatches)" in run("text_accuracy", ". --only float --only default --epochs 1 1")


@pytest.mark.benchmarks
def test_theory_figures(run, tmp_path):
    for folder in "images", "thesis":
        (tmp_path / folder).mkdir()
    (tmp_path / "thesis" / "theory.md").write_text("tritlab theory xor --plot theory-xor.png\n")
    run("theory_figures", DOCS=tmp_path)
    assert (tmp_path / "images" / "theory-xor.png").exists()


@pytest.mark.benchmarks
def test_theory_pruning(run, monkeypatch):
    load = sets.load
    monkeypatch.setattr(sets, "load", lambda *arguments: load(*arguments).take(np.arange(200)))
    assert "new norm statistics" in run("theory_pruning", "--width 2", TRAINING_IMAGES=200)


@pytest.mark.benchmarks
@pytest.mark.skipif(not shutil.which("npm"), reason="npm, which fetches onnxruntime-web, is not installed")
def test_web(run, monkeypatch):
    from tritlab.bench import subjects

    monkeypatch.setattr(subjects, "build", partial(subjects.build, width=8, size=32))
    assert "Chromium" in run("web.__main__", "resnet18 --rounds 1")
