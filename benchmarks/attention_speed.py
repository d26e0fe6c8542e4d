"""The speed of timm's and Hugging Face's own transformers, beside the int8 that a user would make.

    make .venv-hub/built && .venv-hub/bin/pip install openvino nncf
    .venv-hub/bin/python benchmarks/attention_speed.py --folder peers

The peers get the float model from torch's exporter: ONNX Runtime through its transformer optimizer and then its
dynamic and its static quantizer, and OpenVINO through NNCF's preset for transformers. All have fixed shapes. tritlab's
text programs take any length up to 512. Making the peers' files takes minutes, so `--folder` keeps them.
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import tritlab
from tritlab.bench import cpu
from tritlab.bench.engines import PEERS
from tritlab.bench.timing import interleave
from tritlab.cli.output import duration, size
from tritlab.quant.example import tensors_in
from tritlab.runtime import engine_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
(_, ORT, _), (_, OPENVINO) = PEERS["onnxruntime"], PEERS["openvino"]


class Subject(NamedTuple):
    title: str
    build: Callable[[], nn.Module]
    kind: str  # for ONNX Runtime's optimizer
    tokens: int | None = None


def _timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


def _bert(name: str | None) -> nn.Module:
    from transformers import AutoModel, BertConfig

    return AutoModel.from_pretrained(name) if name else AutoModel.from_config(BertConfig())


SUBJECTS = {
    "vit": Subject("ViT-S, 224 pixels", partial(_timm, "vit_small_patch16_224"), "vit"),
    "bert": Subject("BERT-base, 128 tokens", partial(_bert, None), "bert", 128),
    "minilm": Subject("MiniLM-L6, 16 tokens", partial(_bert, MINILM), "bert", 16),
    "minilm-100": Subject("MiniLM-L6, 100 tokens", partial(_bert, MINILM), "bert", 100),
    "swin": Subject("Swin-T, 224 pixels", partial(_timm, "swin_tiny_patch4_window7_224"), "swin"),
}


class Positional(nn.Module):
    """A model as torch's exporter takes it."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors_in(self.model(**dict(zip(self.names, inputs, strict=True)))))


def example(subject: Subject, batch: int) -> dict[str, Tensor]:
    if subject.tokens is None:
        return {"x": torch.randn(batch, 3, 224, 224)}
    ids = torch.randint(1000, 20_000, (batch, subject.tokens))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}


def arrays(inputs: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: x.numpy() for name, x in inputs.items()}


def write_peers(subject: Subject, model: nn.Module, folder: Path) -> None:
    import nncf
    import onnx
    import openvino
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    floats, fused, inputs = folder / "float.onnx", folder / "fused.onnx", example(subject, 1)
    samples = [arrays(example(subject, 1)) for _ in range(4)]
    wrapped = Positional(model, list(inputs)).eval()
    torch.onnx.export(wrapped, tuple(inputs.values()), floats, input_names=list(inputs), opset_version=17, dynamo=False)
    optimizer.optimize_model(str(floats), subject.kind).save_model_to_file(str(fused))
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    for source in floats, fused:

        class Reader(quantization.CalibrationDataReader):
            get_next = partial(next, iter(samples), None)

        quantization.quantize_dynamic(source, folder / f"dynamic-{source.name}", extra_options=options)
        quantization.quantize_static(
            source,
            folder / f"static-{source.name}",
            Reader(),
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=["MatMul", "Conv"],
            extra_options=options,
        )
    converted = openvino.convert_model(
        wrapped, example_input=tuple(inputs.values()), input=[x.shape for x in inputs.values()]
    )
    for port, name in zip(converted.inputs, inputs, strict=True):
        port.get_tensor().set_names({name})
    int8 = nncf.quantize(converted, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER, subset_size=4)
    openvino.save_model(int8, folder / "openvino.xml", compress_to_fp16=False)


def fastest(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    return {name: min(times) for name, times in interleave(calls, rounds, 0, lambda: None).items()}


def shares(program: tritlab.Program, feed: dict[str, np.ndarray], backend: str | None) -> dict[str, float]:
    """Return the share of a call that each kind of step takes. A layer's includes what follows its sums."""
    engine, totals = engine_of(program), Counter[str]()
    seconds = np.min([engine.time_steps(list(feed.values()), 1, backend) for _ in range(20)], axis=0)
    for step, each in zip(engine.plan.steps, seconds, strict=True):
        totals[step.kind.name.lower()] += each / seconds.sum()
    return dict(totals.most_common())


def in_torch(subject: Subject, model: nn.Module, quantized: nn.Module) -> str:
    """Return the quantized model's times over the float model's."""

    def evaluate(module: nn.Module, inputs: dict[str, Tensor]) -> None:
        with torch.no_grad():
            module(**inputs)

    def train(module: nn.Module, optimizer: torch.optim.Optimizer, inputs: dict[str, Tensor]) -> None:
        optimizer.zero_grad()
        sum(y.square().mean() for y in tensors_in(module(**inputs))).backward()
        optimizer.step()

    both, batch, ratios = {"float": model, "ours": quantized}, 32 if subject.tokens == 16 else 4, []
    for inputs in example(subject, 1), example(subject, batch):
        times = fastest({name: partial(evaluate, each.eval(), inputs) for name, each in both.items()}, 3)
        ratios.append(times["ours"] / times["float"])
    optimizers = {name: torch.optim.AdamW(each.parameters(), 1e-5) for name, each in both.items()}
    tritlab.attach(quantized, optimizers["ours"], steps=100)
    times = fastest({name: partial(train, each.train(), optimizers[name], inputs) for name, each in both.items()}, 3)
    step = times["ours"] / times["float"]
    return f"eval {ratios[0]:.2f}× at batch 1 and {ratios[1]:.2f}× at {batch}; training {step:.2f}×"


def measure(subject: Subject, folder: Path, arguments: Any) -> None:
    torch.manual_seed(0)
    model, own = subject.build().eval(), folder / "model.trit"
    quantized = tritlab.quantize(model, example(subject, 2))
    tritlab.compile(quantized, example(subject, 1), max_length=subject.tokens and 512).save(own)
    if not (folder / "openvino.xml").exists():
        write_peers(subject, model, folder)
    loads = []
    for _ in range(5):
        start = time.perf_counter()
        program = tritlab.load(own)
        loads.append(time.perf_counter() - start)
    feed = arrays(example(subject, 1))
    calls = {"tritlab": partial(program.run, feed, threads=1, backend=arguments.backend)}
    calls |= {
        f"ONNX Runtime {path.stem}": partial(ORT.open(path, 1), feed) for path in sorted(folder.glob("*ic-*.onnx"))
    }
    calls["OpenVINO"] = partial(OPENVINO.open(folder / "openvino.xml", 1), feed)
    times = fastest(calls, arguments.rounds)
    best = min(seconds for name, seconds in times.items() if name != "tritlab")
    two = fastest({"two": partial(calls["tritlab"], threads=2)}, arguments.rounds)["two"]
    print(f"\n{subject.title}: {best / times['tritlab']:.2f}× the fastest peer; {'' if program.exact else 'not '}exact")
    print("  " + "; ".join(f"{name} {duration(seconds)}" for name, seconds in times.items()))
    file, load = size(own.stat().st_size), duration(statistics.median(loads))
    print(f"  two threads {times['tritlab'] / two:.2f}×; file {file}; load {load}")
    print("  " + ", ".join(f"{kind} {share:.1%}" for kind, share in shares(program, feed, arguments.backend).items()))
    if arguments.torch:
        print("  against float in torch: " + in_torch(subject, model, quantized))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=SUBJECTS)
    parser.add_argument("--folder", type=Path, help="where to keep the peers' files")
    parser.add_argument("--backend", choices=tritlab.backends()[1:])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--torch", action="store_true", help="also time eval mode and a training step, on one thread")
    arguments = parser.parse_args()
    os.environ["NNCF_CI"] = "1"  # which turns its telemetry off
    for engine in ORT, OPENVINO:
        engine.import_package()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(f"{cpu.describe()['name']}, backend {arguments.backend or tritlab.backends()[-1]}")
    with tempfile.TemporaryDirectory(prefix="tritlab-") as temporary:
        for name in arguments.only or SUBJECTS:
            folder = (arguments.folder or Path(temporary)) / name
            folder.mkdir(parents=True, exist_ok=True)
            measure(SUBJECTS[name], folder, arguments)


if __name__ == "__main__":
    main()
