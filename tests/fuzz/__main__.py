"""Run one target under atheris, with the C core built for coverage, ASan and UBSan. It needs Clang, on x86-64 Linux.

    cd tests && python -m fuzz TARGET [libFuzzer's options, such as -max_total_time=60]

The corpus, and any input that fails, are kept in build/fuzz. Give such an input as an option to replay it.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import atheris

import tritlab

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "fuzz"


def restart_with_sanitisers():
    """Build the core, and start again with the sanitisers' runtime loaded before Python."""
    cmake = Path(sysconfig.get_path("scripts"), "cmake")
    options = "-DCMAKE_C_COMPILER=clang", "-DTRITLAB_SANITIZE=address,undefined,fuzzer-no-link", "-DSKBUILD=2"
    options += "-DCMAKE_C_FLAGS_RELEASE=-O0", f"-DPython_EXECUTABLE={sys.executable}"
    options += ("-DTRITLAB_BACKENDS=" + ";".join(tritlab.backends()),)  # no others can run here
    subprocess.run([cmake, "-S", ROOT, "-B", BUILD, *options], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([cmake, "--build", BUILD, "--parallel", str(os.cpu_count())], check=True, stdout=subprocess.DEVNULL)
    changed = {
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        "ASAN_OPTIONS": "detect_leaks=0,allocator_may_return_null=1,quarantine_size_mb=64",
        "TRITLAB_FUZZING": "1",
    }
    os.execve(sys.executable, sys.orig_argv, os.environ | changed)


def main(name, *options):
    if name == "program":  # the only one that reaches C
        if "TRITLAB_FUZZING" not in os.environ:
            restart_with_sanitisers()
        spec = importlib.util.spec_from_file_location("tritlab.runtime._core", next(BUILD.glob("_core*.so")))
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    from fuzz.targets import TARGETS

    def one_input(data):
        with tempfile.TemporaryDirectory() as folder:
            TARGETS[name](data, Path(folder))

    one_input(b"")  # which imports what this target uses
    for key, module in list(sys.modules.items()):
        for owner in [module, *vars(module).values()] * key.startswith("tritlab."):
            for each in list(getattr(owner, "__dict__", {}).values()):
                if getattr(each, "__module__", None) == key and type(each) is type(main):
                    atheris.instrument_func(each)
    (corpus := BUILD / "corpus" / name).mkdir(parents=True, exist_ok=True)
    limits = "-max_len=96", "-len_control=0", "-timeout=60", "-rss_limit_mb=4096", f"-artifact_prefix={BUILD}/{name}-"
    is_replay = any(not option.startswith("-") for option in options)
    atheris.Setup([sys.argv[0], *limits, *options, *[str(corpus)] * (not is_replay)], one_input)
    atheris.Fuzz()


main(*sys.argv[1:])
