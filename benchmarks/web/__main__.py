"""The web export beside onnxruntime-web, in Node and in headless Chromium, on one thread.

    python -m benchmarks.web [NETWORK ...] [--rounds 15]

The networks are those of `tritlab bench`, and so are the peer's files. It needs Node, npm and Chromium.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from tritlab.bench import cpu, subjects
from tritlab.bench.files import PeerFiles
from tritlab.cli.output import print_table
from tritlab.runtime import graph_of

from .browser import serving

HERE = Path(__file__).parent

_IN_NODE = """
import * as ort from "onnxruntime-web";
import { readFile } from "node:fs/promises";
import { measure } from "./time.mjs";
console.log(JSON.stringify(await measure(ort, readFile, +process.argv[1])));
"""
_IN_A_PAGE = """async (rounds) => {
  const ort = await import("/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  const read = async (name) => new Uint8Array(await (await fetch(name)).arrayBuffer());
  return (await import("/time.mjs")).measure(ort, read, rounds);
}"""


def times_of(name: str, folder: Path, rounds: int) -> dict[str, dict[str, list[float]]]:
    """Return the milliseconds of each round, by JavaScript engine and then by runtime."""
    program = subjects.build(name)
    program.export(folder / "site", to="web")
    files = PeerFiles(graph_of(program), Path(tempfile.mkdtemp(dir=folder)))
    for kind in "int8", "float32":
        files.get(kind, 1).replace(folder / f"{kind}.onnx")
    in_node = subprocess.check_output(["node", "--input-type=module", "-e", _IN_NODE, str(rounds)], cwd=folder)
    with serving(folder) as (page, address):
        page.goto(address)
        return {"Node": json.loads(in_node), "Chromium": page.evaluate(_IN_A_PAGE, rounds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["resnet18"])
    parser.add_argument("--rounds", type=int, default=15)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in "package.json", "time.mjs":
            shutil.copy(HERE / name, scratch)
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=scratch, check=True)
        for name in options.networks:
            for engine, times in times_of(name, Path(scratch), options.rounds).items():
                gain = statistics.median(a / b for a, b in zip(times["int8"], times["tritlab"], strict=True))
                rows.append(
                    [name, engine, *(f"{statistics.median(each):.1f}" for each in times.values()), f"{gain:.2f}"]
                )
    print(cpu.describe()["name"])
    print_table(["network", "in", "tritlab, ms", "int8", "float32", "int8 / tritlab"], rows, text_columns=2)


if __name__ == "__main__":
    main()
