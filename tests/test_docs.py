"""The manual says what the product does. `make test-docs` runs its examples, on small stand-ins for users' files."""

import glob
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from compatibility import interface
from support import stand_ins
from tritlab.lab.settings import Recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
# These are CI's own steps, take long, or need several devices and ImageNet.
NOT_RUN = "make ", "pip ", "pipx ", "python ", "python3 ", "torchrun ", "cd tests "
HUB_MODEL = re.compile("timm/|HuggingFaceTB/")  # a download, which `make test-hub` covers


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def test_every_recipe_key_is_documented():
    text = (ROOT / "docs" / "reference" / "settings.md").read_text()
    assert [key for key in Recipe().settings() if f"`{key}`" not in text] == []


@pytest.mark.docs
def test_the_site_builds_strictly_with_every_public_name_and_command(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    names = [*interface.exported(), *(f"{cls.__module__}.{name}" for name, cls in interface.returned().items())]
    api, commands = ((tmp_path / "reference" / name).read_text() for name in ("api.html", "commands.html"))
    assert [name for name in names if f'id="{name}"' not in api] == []
    assert [name for name, _ in interface.commands() if f"Usage: {name} " not in commands] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_and_path_leads_somewhere(page):
    def anchors(path):
        return {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"(?m)^#+ (.*)", path.read_text())
        }

    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", BLOCK.sub("", text)):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
    for path in re.findall(r"\b((?:benchmarks|csrc|examples|tests|src)/[\w/.-]*\w)", text):
        assert (ROOT / path).exists(), path
    for path in re.findall(r"`(?!src/)([a-z_]+/[\w/]*(?:\.py)?)`", text) if page.name == "sections.md" else ():
        assert (ROOT / "src" / "tritlab" / path).exists(), path
    assert page.name == "README.md" or f"({name_of(page)})" in PAGES[0].read_text()


def shortened(words):
    """Return a command with little work to do, on the CPU."""
    words = [{"cuda": "cpu", "compile=true": "compile=false"}.get(word, word) for word in words]
    if words[0] in ("train", "compare", "search"):
        if "--data" not in words and re.search("mnist|cifar", words[1]):
            words += ["--data", "colour.npz" if "cifar" in words[1] else "grey.npz"]
        words += ["--set", "epochs=1", "--set", "network.width=4", "--set", "data.size=32"]
        words = ["ste" if word == "all" else re.sub(r"^(network.width)=.*,.*", r"\1=4,8", word) for word in words]
        if words[0] == "compare":
            words += ["--seeds", "1", "--out", tempfile.mkdtemp(dir=".")]
        return words
    if words[0] == "bench":
        return [*words, "--rounds", "1", "--batch", "1", "--threads", "1"] + ["--width", "4"] * ("vgg" in words)
    return words + ["--folds", "2", "--waypoints", "40"] * (words[0] == "laps" and words[1] != "explain")


@pytest.fixture(scope="session")
def stocked(tmp_path_factory):
    stand_ins.write_all(folder := tmp_path_factory.mktemp("stand-ins"))
    return shutil.copytree(ROOT / "examples", folder / "examples").parent


@pytest.mark.docs
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_the_examples_run(page, stocked, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stocked, tmp_path / "work"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))  # for a chat
    names = stand_ins.names()
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(block, names)
            continue
        for line in () if HUB_MODEL.search(block) else block.replace("\\\n", "").splitlines():
            if line.startswith("tritlab "):
                words = shlex.split(line, comments=True)[1:]
                outcome = cli(
                    *shortened([name for word in words for name in (glob.glob(word) if "*" in word else [word])])
                )
                assert outcome.status in ((0, 1) if "--max-" in line else (0,)), f"{line}\n{outcome.err}"
            elif not line.startswith(NOT_RUN):
                # The vector kernels take minutes to build, and `make test-native` builds an export with them.
                line = line.replace("-B build/host", "-B build/host -DTRITLAB_BACKENDS=scalar")
                subprocess.run(["bash", "-ec", line], check=True, stdin=subprocess.DEVNULL, timeout=600)
