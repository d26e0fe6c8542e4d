"""The package as users get it, installed outside the checkout. `make test-install` runs these."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import numpy as np
import pytest

import tritlab
from support import assert_same_bits, graphs
from tritlab.runtime import Program

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    return subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture(scope="module", autouse=True)
def _cacheable():
    """Where ccache is in use, it knows a file by its path from the build folder. Make that the same in every build."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCACHE_BASEDIR", tempfile.gettempdir())
        patch.setenv("SKBUILD_BUILD_DIR", "build/wheel")
        yield


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel, a source archive and a git URL of the working tree."""
    folder = tmp_path_factory.mktemp("sources")
    clone = folder / "clone"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    call("git", "init", "--quiet", cwd=clone)
    call("git", "add", ".", cwd=clone)
    call(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "--quiet", "-m", "test", cwd=clone
    )
    call(sys.executable, "-m", "build", "--outdir", folder, clone)
    return {
        "wheel": next(folder.glob("*-abi3-*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{clone.as_uri()}",
    }


def install(source, folder):
    """Return a new environment's Python, with tritlab alone installed, and its site-packages."""
    venv.create(folder)
    python = folder / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", source)
    return python, next(folder.glob("lib/*/site-packages"))


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_digits_trains(sources, form, tmp_path):
    python, packages = install(sources[form], tmp_path / "env")
    # The dependencies are borrowed. A path added this way does not bring the editable install's hook along.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert call(python, "-c", "import tritlab; print(tritlab.__file__)", cwd=tmp_path).startswith(str(packages))
    result = json.loads(call(python.with_name("tritlab"), "train", "digits", "--json", cwd=tmp_path))
    assert result["test_accuracy"] >= 0.98
    assert result["mismatches"] == 0


def test_running_and_exporting_c_need_numpy_and_safetensors_alone(sources, tmp_path):
    graph, x = graphs.random_case(0)
    Program(graph).save(tmp_path / "model.trit")
    np.save(tmp_path / "x.npy", x)
    python, _ = install(sources["wheel"], tmp_path / "env")
    call(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "numpy", "safetensors")
    script = "import numpy, tritlab; numpy.save('y.npy', tritlab.load('model.trit').run(numpy.load('x.npy')))"
    call(python, "-c", script, cwd=tmp_path)
    assert_same_bits(np.load(tmp_path / "y.npy"), Program(graph).run(x))

    assert "programs agree" in call(python, ROOT / "tests" / "install" / "check_wheel.py", cwd=tmp_path)

    for command in [python.with_name("tritlab")], [python, "-m", "tritlab"]:
        done = subprocess.run([*command, "run", "model.trit", "x.npy"], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert 'tritlab.load("model.trit").run(x)' in done.stderr

    # The wheel holds all the C that either export copies.
    for host in False, True:
        Program(graph).export(tmp_path / f"checkout-{host}", to="c", name="model", host=host)
        script = f"import tritlab; tritlab.load('model.trit').export('wheel-{host}', to='c', name='model', host={host})"
        call(python, "-c", script, cwd=tmp_path)
        call("diff", "-r", f"checkout-{host}", f"wheel-{host}", cwd=tmp_path)


def test_the_runtime_stands_alone_and_beside_tritlab(sources, tmp_path, monkeypatch):
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "../build/runtime")
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    pip = sys.executable, "-m", "pip", "--python", python
    call(*pip, "install", "--quiet", sources["wheel"].parent / "clone" / "runtime")
    call(*pip, "check")
    assert {line.split("==")[0] for line in call(*pip, "list", "--format=freeze").split()} == {
        "numpy",
        "safetensors",
        "tritlab-runtime",
    }
    check = python, ROOT / "tests" / "install" / "check_wheel.py"
    assert call(*check, cwd=tmp_path).split("agree on")[1].split() == tritlab.backends()

    graph, x = graphs.random_case(0)
    Program(graph).save(tmp_path / "model.trit")
    np.save(tmp_path / "x.npy", x)
    script = "import tritlab_runtime; tritlab_runtime.load('model.trit').export('out', to='c')"
    refusal = subprocess.run([python, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "MissingExtraError: tritlab_runtime only runs programs" in refusal

    call(*pip, "install", "--quiet", "--no-deps", sources["wheel"])
    both = "[package.load('model.trit').run(numpy.load('x.npy'), threads=2) for package in (tritlab, tritlab_runtime)]"
    call(python, "-c", f"import numpy, tritlab, tritlab_runtime; numpy.save('y.npy', {both})", cwd=tmp_path)
    assert_same_bits(np.load(tmp_path / "y.npy"), np.stack([Program(graph).run(x)] * 2))
    call(*pip, "uninstall", "--quiet", "--yes", "tritlab-runtime")
    assert "programs agree" in call(*check, cwd=tmp_path)
