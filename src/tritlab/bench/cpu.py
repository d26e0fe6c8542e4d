"""Which processor a benchmark ran on."""

import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

# The instructions that decide how fast tritlab and int8 run, as Linux names them.
_FEATURES = ("avx2", "avx_vnni", "avx512bw", "avx512_vnni", "avx512_vpopcntdq", "amx_int8", "asimd", "asimddp", "i8mm")


def describe() -> dict[str, Any]:
    """Return the processor's name and its relevant features."""
    if sys.platform == "darwin":
        name = subprocess.run(["sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True, check=False)
        return {"name": name.stdout.strip() or platform.machine(), "features": []}
    if sys.platform == "win32":
        return {"name": platform.processor() or platform.machine(), "features": []}
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    info = {key.strip(): value.strip() for key, _, value in lines}
    flags = (info.get("flags") or info.get("Features") or "").split()
    name = info.get("model name", platform.machine())
    if "cpu family" in info:  # virtual machines often hide the model's name, but not its number
        name += f" (family {info['cpu family']}, model {info['model']})"
    return {"name": name, "features": [feature for feature in _FEATURES if feature in flags]}
