import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import linear_model, neighbors

import tritlab
from support.runs import assert_refused
from tritlab import analyze
from tritlab.analysis import Comparison, device
from tritlab.bags import FingerprintClassifier
from tritlab.bags.example import LEVEL, synthetic_films

HOSTILE = "<script>alert('$x^$')</script>"

FUNCTIONS = """
import torch
from sklearn import linear_model, neighbors
from sklearn.datasets import load_digits

x, y = load_digits(return_X_y=True)

def data():
    return (x[:100], y[:100]), (x[100:200], y[100:200])

def ridge(x=x[:100], y=y[:100]):
    return linear_model.RidgeClassifier().fit(x, y)

def candidates():
    return {"ridge": ridge(), "neighbours": (neighbors.KNeighborsClassifier(1).fit(x[:100], y[:100]), x)}

def module():
    return torch.nn.Linear(5, 2)

def nothing():
    pass

def needy(size):
    pass
"""


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "analysed_models.py"
    path.write_text(FUNCTIONS)
    return path


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_program_is_shown_through_each_lens(cli, program_file, program):
    done = cli("analyze", program_file.parent, "--layers", "--target", "cortex-m4")
    assert done.status == 0
    for part in "Modelling", "Algorithmic", "Architectural", f"{analyze(program).macs:,}", "features.3", "assumed":
        assert part in done.out
    assert "energy, estimated" in done.out


def test_budgets_set_the_exit_status_and_name_the_layer(cli, program_file):
    assert cli("analyze", program_file, "--max-flash", "64KB", "--max-ram", "16KiB", "--max-latency", "10s").status == 0
    done = cli("analyze", program_file, "--max-flash", "1KB", "--json")
    assert done.status == 1
    (breach,) = json.loads(done.out)["models"][0]["over_budget"]
    assert (breach["budget"], breach["limit"], breach["layer"]) == ("flash", 1000, "head.1")
    assert breach["message"] in cli("analyze", program_file, "--max-flash", "1KB").out


def test_models_of_every_kind_stand_side_by_side(cli, functions, program_file, tmp_path):
    films = synthetic_films(3)
    FingerprintClassifier(LEVEL).fit(films.bags, films.labels).save(tmp_path / "films.bags")
    named = program_file, tmp_path / "films.bags", f"{functions}:module", f"{functions}:module", "mlp"
    findings = json.loads(cli("analyze", *named, "--shape", "5", "--json").out)
    assert (findings["version"], findings["best"]) == (1, None)
    assert [model["name"] for model in findings["models"]][2:] == ["module", "module (2)", "mlp"]
    assert [model["kind"] for model in findings["models"]][:3] == ["program", "FingerprintClassifier", "torch module"]
    assert findings["models"][2]["algorithmic"]["macs"] == 10
    assert all(model["architectural"]["measured"]["latency_seconds"] > 0 for model in findings["models"])


def test_the_best_model_that_fits_is_named(cli, functions):
    arguments = f"{functions}:candidates", "--data", f"{functions}:data", "--target", "cortex-m4", "--max-flash", "8KB"
    done = cli("analyze", *arguments, "--json")
    findings = json.loads(done.out)
    ridge, neighbours = (model["modelling"]["scores"]["as_given"]["score"] for model in findings["models"])
    assert neighbours > ridge
    assert (done.status, findings["best"]) == (1, "ridge")


def test_a_calibration_can_be_carried_to_another_machine(cli, program_file, tmp_path):
    assert cli("analyze", "--calibrate", tmp_path / "board.toml").status == 0
    done = cli("analyze", program_file, "--target", tmp_path / "board.toml", "--json")
    estimated = json.loads(done.out)["models"][0]["architectural"]["estimated"]
    assert estimated["target"]["name"] == device.load(tmp_path / "board.toml").name
    assert "kernels" in estimated["latency_basis"]
    assert estimated["energy_joules"] is None


def test_a_mistake_is_one_message(cli, functions, tmp_path):
    (tmp_path / "text.trit").write_text("words")
    for arguments, message in [
        ((), "name a model"),
        (("model.pt",), "pickle"),
        (("resnet19",), "does not exist"),
        ((tmp_path / "text.trit",), "is not a tritlab"),
        (("mlp", "--max-flash", "big"), "is not a size"),
        (("mlp", "--max-latency", "5"), "is not a time"),
        (("mlp", "--target", "cortex-m7"), "unknown target"),
        (("mlp", "--shape", "3,0"), "is not the shape"),
        (("vgg", "--shape", "64"), "takes images"),
        ((f"{functions}:ridge", "--input-type", "int8"), "unknown input type"),
        ((f"{functions}:module",), "Give --shape"),
        ((f"{functions}:nothing",), "must return a model"),
        ((f"{functions}:needy",), "must take no arguments"),
        ((f"{functions}:candidates", "--fit", f"{functions}:ridge"), "trains one model"),
    ]:
        assert_refused(cli("analyze", *arguments), message)


def test_users_text_stays_text(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(40, 2)), np.array([HOSTILE, "b"] * 20)
    module = type(HOSTILE, (torch.nn.Sequential,), {})()
    module.add_module(HOSTILE, type(HOSTILE, (torch.nn.Linear,), {})(2, 2))
    (tmp_path / "board.toml").write_text(f'version = 1\nbase = "cortex-a72"\nname = "{HOSTILE}"')
    options = {"target": tmp_path / "board.toml", "max_flash": 1}
    estimator = analyze(linear_model.RidgeClassifier().fit(x, y), data=(x, y), name="_\x1b[2J", **options)
    report = analyze(module, x, **options)
    comparison = Comparison([report, estimator])
    comparison.to_html(tmp_path / "page.html")
    for text in (tmp_path / "page.html").read_text(), report._repr_html_():
        page = Page(text)
        assert "script" not in page.tags
        assert page.text.count(HOSTILE) >= 5
        assert len(page.links) >= 2
        assert all(link.startswith("data:image/svg+xml;base64,") for link in page.links)
    assert "\x1b" not in str(comparison)
    assert not Page(report._repr_html_()).tags & {"html", "body"}


def test_a_comparison_takes_reports_only():
    for wrong in [], [neighbors.KNeighborsClassifier()], 3:
        with pytest.raises(tritlab.Error, match="one or more reports"):
            Comparison(wrong)


def test_a_program_is_analysed_without_torch_or_scikit_learn(program_file):
    code = (
        f"import sys, tritlab; print(tritlab.analyze(tritlab.load({str(program_file)!r}), target='cortex-m4'));"
        "sys.exit('torch' in sys.modules or 'sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode == 0


def test_the_manual_describes_a_devices_file(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "thesis" / "analysis.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("board.toml").write_text(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[0])
    assert device.load("board.toml").memory["SRAM"].size == 128 * 1024
    assert [key for key in device.Device.model_fields if f"`{key}" not in manual] == []
