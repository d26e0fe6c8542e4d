"""The C core and the binding, cross-built with MinGW-w64 and run under Wine. `make test-windows` runs these."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from export import cases as exported
from native.test_replay import BACKENDS, ROOT, build, cases, on_x86, only, replay  # noqa: F401
from tritlab.runtime import Program

pytestmark = [pytest.mark.windows, on_x86]

GCC = "x86_64-w64-mingw32-gcc"


def call(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, stdin=subprocess.DEVNULL, **options)


@pytest.fixture(scope="module", autouse=True)
def wine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINEPREFIX", str(ROOT / "build" / "wine"))
        patch.setenv("WINEDEBUG", "-all")
        patch.setenv("LC_ALL", "C.UTF-8")
        (ROOT / "build").mkdir(exist_ok=True)
        call("wine", "winecfg", "-v", "win10")
        yield


@pytest.fixture(scope="module")
def built():
    """The folder of the cross-build."""
    return build("windows", "-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={GCC}", only(BACKENDS)).parent


def test_every_backend_and_the_threads_give_the_same_bits(built, replay, cases):  # noqa: F811
    assert replay(built / "replay.exe", cases, runner=["wine"]) == BACKENDS


@pytest.fixture(scope="module")
def python(built, tmp_path_factory):
    """Return a function that runs conda-forge's Python for Windows, in which tritlab is installed."""
    if not shutil.which("micromamba"):
        pytest.skip("it needs micromamba, to install Python for Windows")
    home = tmp_path_factory.mktemp("windows") / "python"
    create = "micromamba", "create", "--quiet", "--yes", "--platform", "win-64", "-c", "conda-forge", "--prefix"
    call(*create, home, "python=3.11", env=os.environ | {"CONDA_OVERRIDE_WIN": "10"})
    packages = home / "Lib" / "site-packages"
    wheels = "--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--target",
        packages,
        *wheels,
        "numpy",
        "safetensors",
        "filelock",
    )
    call(GCC, "-shared", Path(__file__).with_name("bcryptprimitives.c"), "-o", home / "bcryptprimitives.dll")

    shutil.copytree(ROOT / "src" / "tritlab", packages / "tritlab", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "csrc", packages / "tritlab" / "export" / "csrc")
    flags = (
        "-shared",
        "-static",
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-DPy_LIMITED_API=0x030B0000",
        "-DPY_SSIZE_T_CLEAN",
    )
    folders = [f"-I{folder}" for folder in (home / "include", ROOT / "csrc" / "core", ROOT / "csrc" / "host")]
    inputs = ROOT / "csrc" / "python" / "module.c", built / "csrc" / "libtritlab.a", home / "libs" / "python3.lib"
    call(GCC, *flags, *folders, *inputs, "-o", packages / "tritlab" / "runtime" / "_core.pyd")

    def run(*arguments, cwd):
        # NumPy calls functions that only Microsoft's own C library has, which comes with this Python.
        environment = os.environ | {"WINEDLLOVERRIDES": "ucrtbase=n"}
        command = ["wine", home / "python.exe", *arguments]
        done = subprocess.run(command, cwd=cwd, env=environment, input="", capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_released_programs_run(python, tmp_path):
    said = python(ROOT / "tests" / "install" / "check_wheel.py", cwd=tmp_path)
    assert said.split("agree on")[1].split() == ["reference", *BACKENDS]


@pytest.mark.parametrize("check", ["bits_and_threads", "interrupts", "files", "exports", "locks", "machine"])
def test_the_python_side(python, tmp_path, check):
    program, x = Program(exported.small_vgg()), np.random.default_rng(0).integers(256, size=(20, 1, 28, 28))
    program.save(tmp_path / "model.trit")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", program.run(x))
    python(Path(__file__).with_name("checks.py"), check, cwd=tmp_path)
    if check == "exports":
        program.export(tmp_path / "here", to="c", name="model")
        call("diff", "-r", tmp_path / "here", tmp_path / "folder")
