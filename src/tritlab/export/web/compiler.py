"""Building the runtime as WebAssembly, with the Clang in Zig's wheel. Zig keeps what it has built in its own cache."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tritlab.errors import Error, require
from tritlab.export.sources import runtime_sources

_FLAGS = (
    *("-target", "wasm32-wasi", "-mcpu=mvp+simd128+bulk_memory+nontrapping_fptoint+sign_ext+mutable_globals"),
    *("-Os", "-g0", "-s", "-std=gnu11", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"),
    *("-fvisibility=hidden", "-DNDEBUG", "-DTL_HOSTED", "-DTL_VECTOR_BACKEND", "-DTL_WITH_WASM"),
    *("-mexec-model=reactor", "-Wl,-z,stack-size=1048576"),
)
_FOLDERS = ("kernels/wasm", "kernels/vector", "kernels/scalar", "core", "host")


@cache
def runtime() -> bytes:
    """Return the module, which is the same for every program."""
    require("ziglang", "web")
    root = runtime_sources()
    vector = sorted(root.glob("kernels/vector/*.c"))
    replaced = {"dot.c", *(path.name for path in vector)}
    plain = [path for path in sorted(root.glob("kernels/scalar/*.c")) if path.name not in replaced]
    host = [root / "host" / f"{name}.c" for name in ("backends", "lengths", "program", "session")]
    sources = [*sorted(root.glob("core/*.c")), *vector, *plain, *host, root / "web/web.c"]
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "tritlab.wasm")
        command = [sys.executable, "-m", "ziglang", "cc", *_FLAGS, *(f"-I{root / name}" for name in _FOLDERS)]
        done = subprocess.run([*command, *sources, "-o", module], cwd=scratch, capture_output=True, check=False)
        if done.returncode:
            raise Error(f"Zig could not build the runtime: {done.stderr.decode(errors='replace').strip()[-2000:]}")
        return module.read_bytes()
