"""Language models beside llama.cpp: the same TQ2_0 file, in turns, each engine in a process of its own.

    python benchmarks/language_speed.py runs/language [--only large|2b] [--rounds 3] [--backend avx2]

It needs llama-cpp-python, which pip builds for this processor. The weights are random, and the table is Q8_0.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PROMPT, WRITTEN, PAST, CONTEXT = 128, 16, 1000, 1024
ENGINES = ("tritlab", "llama.cpp", "llama.cpp with flash attention")
JOBS = {
    f"a prompt of {PROMPT} tokens": (0, PROMPT, 1),
    "decoding": (8, 1, WRITTEN),
    "decoding after 1,000 tokens": (PAST, 1, WRITTEN),
}


class Shape(NamedTuple):
    layers: int
    hidden: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int


SHAPES = {"large": Shape(24, 1536, 4096, 16, 16, 32002), "2b": Shape(30, 2560, 6912, 20, 5, 128256)}


def write_gguf(path: Path, shape: Shape) -> None:
    import gguf

    random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "bitnet")
    writer.add_context_length(4096)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("no_vocab")
    valid = np.uint8([byte for byte in range(256) if all(byte >> shift & 3 < 3 for shift in (0, 2, 4, 6))])
    keys, hidden, inner = shape.hidden // shape.heads * shape.key_heads, shape.hidden, shape.inner
    layers = {
        "attn_q": (hidden, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, hidden),
    }
    layers |= {"ffn_gate": (inner, hidden), "ffn_up": (inner, hidden), "ffn_down": (hidden, inner)}
    table = random.integers(256, size=(shape.vocabulary, hidden // 32, 34), dtype=np.uint8)
    table[:, :, :2] = np.float16([3e-4]).view(np.uint8)
    writer.add_tensor("token_embd.weight", table.reshape(len(table), -1), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("output_norm.weight", np.ones(hidden, np.float32))
    for number in range(shape.layers):
        for name, width in ("attn", hidden), ("attn_sub", hidden), ("ffn", hidden), ("ffn_sub", inner):
            writer.add_tensor(f"blk.{number}.{name}_norm.weight", np.ones(width, np.float32))
        for name, (outputs, inputs) in layers.items():
            blocks = valid[random.integers(len(valid), size=(outputs, inputs // 256, 66), dtype=np.uint8)]
            blocks[:, :, -2:] = np.float16([inputs**-0.5]).view(np.uint8)
            writer.add_tensor(
                f"blk.{number}.{name}.weight", blocks.reshape(outputs, -1), raw_dtype=gguf.GGMLQuantizationType.TQ2_0
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Ours:
    def __init__(self, path: Path, backend: str | None) -> None:
        import tritlab

        self._session = tritlab.load(path.with_suffix(".trit")).session(backend=backend)
        self.feed, self.rewind = self._session.feed, self._session.rewind

    def use(self, threads: int) -> None:
        self._session._threads = threads


class Peer:
    def __init__(self, path: Path, flash: bool) -> None:
        import llama_cpp

        self._library = llama_cpp
        self._model = llama_cpp.Llama(str(path), n_ctx=CONTEXT, flash_attn=flash, verbose=False)

    def use(self, threads: int) -> None:
        self._library.llama_set_n_threads(self._model.ctx, threads, threads)

    def rewind(self, length: int) -> None:
        self._model.n_tokens = length

    def feed(self, ids: list[int]) -> np.ndarray:
        self._model.eval(ids)
        return np.ctypeslib.as_array(self._library.llama_get_logits_ith(self._model.ctx, -1), (self._model.n_vocab(),))


def serve(name: str, path: Path, backend: str | None, pipe: Connection) -> None:
    """Send the seconds of loading, and then for each job its tokens a second, its last logits and the peak memory."""
    began = time.perf_counter()
    engine = Ours(path, backend) if name == "tritlab" else Peer(path, "flash" in name)
    pipe.send(time.perf_counter() - began)
    ids = np.random.default_rng(0).integers(30_000, size=CONTEXT).tolist()
    while job := pipe.recv():
        threads, past, size, calls = job
        engine.use(threads)
        engine.rewind(past)
        began = time.perf_counter()
        for first in range(past, past + size * calls, size):
            logits = engine.feed(ids[first : first + size])
        rate = size * calls / (time.perf_counter() - began)
        status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
        pipe.send((rate, np.array(logits), 1024 * int(status.partition("VmHWM:")[2].split()[0])))


def compare(path: Path, rounds: int, backend: str | None) -> None:
    context, pipes, peaks = multiprocessing.get_context("spawn"), dict[str, Any](), dict[str, int]()
    for name in ENGINES:
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, path, backend, theirs), daemon=True).start()
        theirs.close()
        print(f"{name} loads in {pipes[name].recv():.2f} s")

    def run(*job: int) -> tuple[dict[str, float], float]:
        rates, logits = {}, {}
        for name, pipe in pipes.items():
            pipe.send(job)
            rates[name], logits[name], peaks[name] = pipe.recv()
        return rates, float(np.corrcoef(logits[ENGINES[0]], logits[ENGINES[1]])[0, 1])

    print("| tokens a second | threads | tritlab | llama.cpp | ratio | correlation of logits |")
    for title, job in JOBS.items():
        if job[0] == PAST:
            run(os.cpu_count() or 1, 0, PAST, 1)
        for threads in 1, 2:
            results = [run(threads, *job) for _ in range(rounds)]
            ours, *peers = (max(rates[name] for rates, _ in results) for name in ENGINES)
            figures = f"{ours:.1f} | {max(peers):.1f} | {ours / max(peers):.2f}× | {results[0][1]:.4f}"
            print(f"| {title} | {threads} | {figures} |", flush=True)
    ours, *peers = (peaks[name] / 1e6 for name in ENGINES)
    print(f"| peak memory, MB | | {ours:.0f} | {min(peers):.0f} | {ours / min(peers):.2f} | |")
    for pipe in pipes.values():
        pipe.send(None)


def main() -> None:
    from tritlab.bench import cpu

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=SHAPES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(cpu.describe()["name"])
    for name in [options.only] if options.only else SHAPES:
        path = options.folder / f"{name}.gguf"
        if not path.exists():
            write_gguf(path, SHAPES[name])
        if not path.with_suffix(".trit").exists():
            command = ["convert", str(path), "--activation", "silu", "--out", str(path.with_suffix(".trit"))]
            subprocess.run([sys.executable, "-m", "tritlab", *command], check=True)
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            print(f"converting took {usage.ru_utime + usage.ru_stime:.0f} s and {usage.ru_maxrss * 1024 / 1e9:.1f} GB")
        if options.rounds:
            compare(path, options.rounds, options.backend)


if __name__ == "__main__":
    main()
