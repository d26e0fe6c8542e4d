"""What a release's commands left behind: finished and broken runs, a comparison, answers, plots and exports.

`python -m compatibility.outputs outputs-N` writes such a folder. One that is committed is never written again.
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FOLDERS = sorted(HERE.glob("outputs-*"))
INPUTS = "bags.csv", "laps.csv", "blend.bags", "default.laps", "table.trit"

TABLE = "table --data bags.csv --ignore bag --set epochs=8 --set network.width=8 --set data.validation=0.25"
#: Each output, and the command that wrote it but for its name.
COMMANDS = {
    "comparison": f"compare {TABLE} --out",
    "c": "export table.trit --to c --out",
    "model.onnx": "export table.trit --to onnx --out",
    "pruned.safetensors": "theory prune --data bags.csv --ignore bag --out",
    "analysis.html": "analyze table.trit --target cortex-m4 --report",
    **{f"bag-answers.{end}": "bags predict blend.bags bags.csv --explain --out" for end in ("csv", "xlsx", "parquet")},
    **{f"lap-answers.{end}": "laps explain default.laps laps.csv --out" for end in ("csv", "xlsx", "parquet")},
    **{f"box.{end}": "theory box [0,1] --plot" for end in ("png", "svg", "pdf")},
}


def unpack(folder, release=FOLDERS[0]):
    """Put a release's outputs in a folder, beside the inputs that they came from."""
    with tarfile.open(release / "outputs.tar.xz") as archive:
        for member in archive:
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    copy_inputs(folder)


def copy_inputs(folder):
    for name in INPUTS:
        shutil.copy(HERE / "release-1" / name, folder)


def write(release):
    import safetensors.numpy

    from tritlab.cli import main
    from tritlab.lab import board, recipe
    from tritlab.lab.trainer import Trainer

    def command(line):
        with contextlib.suppress(SystemExit):
            main(line.split())

    def stopping(self, on_step):
        if len(self.history) == 7:
            raise KeyboardInterrupt
        train_epoch(self, on_step)

    copy_inputs(Path())
    recipe._anchor = board.find_spec = lambda *_: None  # no absolute paths, and no logs
    for name, line in COMMANDS.items():
        command(f"{line} {name}")
    train_epoch, Trainer.train_epoch = Trainer.train_epoch, stopping
    command(f"train {TABLE} --out broken")

    release.mkdir()
    with tarfile.open(release / "outputs.tar.xz", "w:xz") as archive:
        for path in sorted(path for path in Path().rglob("*") if path.is_file() and path.name not in INPUTS):
            member = tarfile.TarInfo(path.as_posix())
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)
    weights = safetensors.numpy.load_file(next(Path("comparison").glob("float*/*/weights.safetensors")))
    expected = {
        "weights": {name: float(tensor.sum()) for name, tensor in sorted(weights.items())},
        "rows": json.loads(Path("comparison/compare.json").read_text())["rows"],
    }
    (release / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write(HERE / sys.argv[1])
