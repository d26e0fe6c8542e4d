"""Each target makes a file of some bytes and reads it as a command would. It may be refused, with `tritlab.Error`."""

import contextlib
import copy
import functools
import gzip
import io
import json
import struct
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np

import tritlab
from fuzz.edits import Script, edit_bytes, edit_cells, edit_container
from support import branching, decoders, graphs, sequences
from tritlab import store
from tritlab.data import arrays, cifar
from tritlab.ir import file
from tritlab.runtime import engine_of, graph_of

RELEASED = Path(__file__).parents[1] / "compatibility" / "release-1"
TARGETS = {}


def target(function):
    """Register a function of a script and an empty folder. The result tells whether its file was accepted."""

    def call(data, folder):
        with contextlib.suppress(tritlab.Error), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function(Script(data), folder)
            return True
        return False

    TARGETS[function.__name__] = call
    return function


def _forged(script, contents, kind, path):
    body, tensors = copy.deepcopy(contents.body), dict(contents.tensors)
    edit_container(script, body, tensors)
    path.write_bytes(store.dumps(kind, contents.version, body, tensors))
    return path


@functools.cache
def _program(seed):
    """Return the contents of a file of version 2, or for some seeds those of a released one."""
    if seed % 8 == 7:
        released = sorted(RELEASED.glob("*.trit"))
        return _released(released[seed // 8 % len(released)].name, "program")
    case = [graphs.narrow_case, graphs.random_case, branching.branching_case, branching.branching_case][seed % 4]
    case = sequences.sequence_case if seed % 8 in (2, 4) else case
    contents = file.encode(case(seed)[0])
    return store.Contents(contents.version, json.loads(json.dumps(contents.body)), contents.tensors)


@functools.cache
def _released(name, kind):
    return store.load(RELEASED / name, kind, 1)


@target
def program(script, folder):
    loaded = tritlab.load(_forged(script, _program(script.below(256)), "program", folder / "model.trit"))
    lengths = graph_of(loaded).lengths
    graph = graph_of(loaded).at(lengths and min(lengths[0] + script.below(80), lengths[1]))
    work = sum(
        node.op.work(*graph.sources(node)) * y.size
        for node, y in zip(graph.nodes, graph.types, strict=True)
        if node.inputs
    )
    if max(kind.size for kind in graph.types) < 2**20 and work < 2**22:
        rng, rows = np.random.default_rng(0), 1 + script.below(3)
        types = (graph.types[value] for value in graph.inputs)
        inputs = [(2 * rng.standard_normal((rows, *x.shape[1:]))).astype(x.element) for x in types]
        first, *others = (engine_of(loaded).run(inputs, 2, name) for name in tritlab.backends()[1:])
        if script.below(4) == 0 and all(_is_near(node.op) for node in graph.nodes):
            others.append(engine_of(loaded).run(inputs, 1, "reference"))
        for other in others:
            for ours, theirs in zip(first, other, strict=True):
                np.testing.assert_array_equal(ours, theirs)


def _is_near(op):
    """The reference builds a window's padding, and visits every tap."""
    return not hasattr(op, "window") or max(*op.window.padding, *op.window.size) < 100


@functools.cache
def _decoder(seed):
    contents = file.encode(decoders.decoder_case(seed)[0])
    return store.Contents(contents.version, json.loads(json.dumps(contents.body)), contents.tensors)


@target
def language_model(script, folder):
    loaded = tritlab.load(_forged(script, _decoder(script.below(8)), "program", folder / "model.trit"))
    if max(kind.size for kind in graph_of(loaded).types) < 2**20:
        sessions = (loaded.session(backend=name) for name in tritlab.backends()[1:])
        first, *others = ([session.feed([1, 2, 0] * 23), session.feed([1])] for session in sessions)
        for other in others:
            np.testing.assert_array_equal(other, first)


@functools.cache
def _gguf():
    from support import language

    model = language.unpacked(**language.SIZES | {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1})
    with tempfile.TemporaryDirectory() as folder:
        return language.save_gguf(Path(folder, "m.gguf"), model, "F16", "Q4_0").read_bytes()


@target
def gguf(script, folder):
    (folder / "m.gguf").write_bytes(edit_bytes(script, _gguf()[:1400]) + _gguf()[1400:])
    tritlab.convert(folder / "m.gguf", max_length=16).session().feed([1, 2])


@target
def container(script, folder):
    (folder / "model.trit").write_bytes(edit_bytes(script, (RELEASED / "digits.trit").read_bytes()))
    tritlab.load(folder / "model.trit")


def _write(script, path, data):
    """Damage the bytes or their gzip."""
    if script.below(4):
        data = edit_bytes(script, data)
    else:
        path, data = path.with_name(f"{path.name}.gz"), edit_bytes(script, gzip.compress(data, 1, mtime=0))
    path.write_bytes(data)
    return path


@target
def idx(script, folder):
    code, size = script.pick([(8, 1), (11, 2), (13, 4), (14, 8)])
    data = struct.pack(">HBB3I", 0, code, 3, 5, 4, 4) + bytes(range(80)) * size
    assert arrays.read_idx(_write(script, folder / "x.idx", data)).size


@target
def npz(script, folder):
    data, save = io.BytesIO(), script.pick([np.save, np.savez, np.savez_compressed])
    save(data, np.arange(24.0).reshape(2, 3, 4))
    (folder / "x.npz").write_bytes(edit_bytes(script, data.getvalue()))
    assert all(isinstance(array, np.ndarray) for array in arrays.read_numpy(folder / "x.npz").values())


@target
def cifar10(script, folder):
    records = bytes(range(10)) * 614 + bytes(6)
    if script.below(2):
        path = _write(script, folder / "test_batch.bin", records).parent
    else:
        data, member = io.BytesIO(), tarfile.TarInfo("cifar-10-batches-bin/test_batch.bin")
        member.size = len(records)
        with tarfile.open(fileobj=data, mode="w", format=script.pick([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])) as tar:
            tar.addfile(member, io.BytesIO(records))
        archive = bytearray(edit_bytes(script, data.getvalue()).ljust(512))
        archive[148:156] = b"%06o\0 " % tarfile.calc_chksums(bytes(archive[:512]))[0]
        (path := folder / "cifar.tar").write_bytes(archive)
    assert cifar.read_cifar(path, "test").y.max() < 10


_LOGGERS = [
    ('Format,MoTeC CSV File\nRange,entire outing\nBeacon Markers,"1 6 11"', "Time,Distance,Speed,Lat,Lon,x\ns,m,km/h"),
    ("Format,AiM CSV File\nDuration,12\nBeacon Markers,1,6,11,12", "Time,x,GPS Speed,Latitude,Longitude,y\ns,,km/h"),
    ("This file is from RaceChrono\nTrack name,T", "time,distance,speed,latitude,longitude,lap_number\ns,m,m/s\n,,gps"),
    ("# TrackAddict", "Time,GPS_Update,Speed (Km/h),Latitude,Longitude,Lap"),
    ("", "x,LapDistPct,Speed,Lat,Lon,y"),
]


@target
def logger(script, folder):
    above, header = script.pick(_LOGGERS)
    rows = [line.split(",") for line in above.splitlines()]
    rows += [(line + ",,,,,").split(",")[:6] for line in header.splitlines()]
    for row in range(120):
        turn = 2 * np.pi * row / 50
        cells = row / 10, row % 50 * 2, 72, 45 + np.sin(turn) / 7000, 9 + np.cos(turn) / 5000, row // 50
        rows.append([f"{cell:.8g}" for cell in cells])
    edit_cells(script, rows)
    data = "\n".join(map(",".join, rows)).encode()
    (folder / "outing.csv").write_bytes(edit_bytes(script, data) if script.below(2) else data)
    for lap in tritlab.laps.read(folder / "outing.csv", waypoints=20, lap_length=script.pick([None, None, 100])):
        assert len(lap) == 20


@target
def recipe(script, folder):
    from tritlab.lab.recipe import load

    (folder / "recipe.toml").write_bytes(edit_bytes(script, (RELEASED / "run" / "recipe.toml").read_bytes()))
    load(str(folder / "recipe.toml")).to_toml()


@target
def bag_model(script, folder):
    contents = _released(script.pick(["blend.bags", "thesis.bags"]), "fingerprint model")
    model = tritlab.bags.FingerprintClassifier.load(_forged(script, contents, "fingerprint model", folder / "m"))
    bags = _new_bags()
    model.predict(bags), model.explain(bags[0])


@functools.cache
def _new_bags():
    return tritlab.bags.read_bags(RELEASED / "bags.csv", label=None, level="format").bags[:2]


@target
def lap_model(script, folder):
    contents = _released("default.laps", "perception model")
    model = tritlab.laps.PerceptionClassifier.load(_forged(script, contents, "perception model", folder / "m"))
    model.predict(_new_laps())


@functools.cache
def _new_laps():
    return tritlab.laps.read(RELEASED / "laps.csv", waypoints=20)[:1]


@target
def checkpoint(script, folder):
    from tritlab.lab import checkpoint
    from tritlab.lab.trainer import Trainer

    path = _forged(script, _released("run/checkpoint.safetensors", "checkpoint"), "checkpoint", folder / "c")
    settings, problem, team = _run()
    contents = checkpoint.read(path, settings, may_adjust=True)
    trainer = Trainer(settings, problem, team)
    checkpoint.restore(trainer, contents, path)
    if len(trainer.history) < settings.epochs:
        trainer.train_epoch(lambda _: None)


@functools.cache
def _run():
    import torch

    from tritlab.lab import problem, recipe, team

    settings = recipe.load(str(RELEASED / "run" / "recipe.toml"))
    return settings, problem.load_problem(settings), team.Team(torch.device("cpu"))
