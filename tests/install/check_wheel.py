"""The test that cibuildwheel runs on each wheel of either package. It needs NumPy and safetensors alone."""

import pickle
import sys
import tempfile
from importlib import import_module, resources, util
from pathlib import Path

import numpy as np

name = sys.argv[1] if sys.argv[1:] else "tritlab_runtime" if util.find_spec("tritlab_runtime") else "tritlab"
package = import_module(name)

assert resources.files(name).joinpath("py.typed").is_file()
paths = sorted(Path(__file__).parents[1].glob("compatibility/release-*/*.trit"))
assert paths


def input_of(path, program):
    if path.name == "language.trit":
        return np.arange(9)[None]
    if not path.with_suffix(".npz").exists():
        return np.random.default_rng(0).standard_normal((40, *program.input_shape), np.float32)
    arrays = tuple(np.load(path.with_suffix(".npz")).values())
    return arrays if len(arrays) > 1 else arrays[0]


def bytes_of(outputs):
    """The sign and payload of a NaN are not promised."""
    arrays = outputs.values() if isinstance(outputs, dict) else [outputs]
    return b"".join(np.where(np.isnan(y), np.nan, y).tobytes() for y in arrays)


with tempfile.TemporaryDirectory() as folder:
    for path in paths:
        program = package.load(path)
        x = input_of(path, program)
        program.save(Path(folder, "copy.trit"))
        copies = package.load(Path(folder, "copy.trit")), pickle.loads(pickle.dumps(program))
        outputs = [program.run(x, backend=backend, threads=2) for backend in package.backends()]
        assert len({bytes_of(y) for y in (*outputs, *(copy.run(x) for copy in copies))}) == 1, path
print(len(paths), "programs agree on", *package.backends())
