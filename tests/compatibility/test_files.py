import json
import shutil
import sys
from pathlib import Path

import pytest

from compatibility import results
from tritlab import store
from tritlab.ir import version1

RELEASES = sorted(Path(__file__).parent.glob("release-*"))
EXPECTED = {
    folder / name: value
    for folder in RELEASES
    for name, value in json.loads((folder / "expected.json").read_text()).items()
}


def assert_holds(found, expected):
    """A later release may add keys. Bits are compared as digests, and floats that torch or BLAS summed, closely."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-4, abs=1e-5) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_file_gives_what_it_gave(path):
    assert_holds(results.of(path), EXPECTED[path])


def test_the_released_programs_hold_every_operation_of_version_1():
    programs = (store.load(path, "program", 1).body for path in RELEASES[0].glob("*.trit"))
    assert {node["op"] for body in programs for node in body["nodes"]} == version1._OPERATIONS.keys()


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_the_commands_go_on_with_released_files_and_unpickle_nothing(cli, release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))
    unpickled = []
    sys.addaudithook(lambda event, details: unpickled.append(details) if event == "pickle.find_class" else None)

    def said(line):
        outcome = cli(*line.split(), "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    result = said("train run/recipe.toml --resume --out run")
    losses = EXPECTED[release / "run/checkpoint.safetensors"]["losses"]
    assert [epoch["loss"] for epoch in result["history"]] == [*losses, pytest.approx(losses[-1], rel=0.1)]
    assert result.keys() >= EXPECTED[release / "result.json"].keys()
    assert said("eval digits.trit --data digits")["accuracy"] == EXPECTED[release / "result.json"]["test_accuracy"]
    assert said("run table.trit bags.csv")[0]["class"] in EXPECTED[release / "table.trit"]["classes"]
    assert len(said("bags predict blend.bags bags.csv")["bags"]) == 12
    assert said("laps explain default.laps laps.csv")["scores"]["balance"]["validation"]["methods"]
    assert said("analyze digits.trit --target device.toml --max-flash 1MB")["models"][0]["over_budget"] == []
    assert unpickled == []
