"""Modern networks as torchvision and timm write them, with random weights."""

import sys
from pathlib import Path

import pytest
import torch

import tritlab
from support import assert_same_outputs
from support.models import arrays_in, exact_program

pytestmark = pytest.mark.hub

NAMES = [
    *(f"torchvision/{name}" for name in ("mobilenet_v3_small", "efficientnet_b0", "regnet_y_400mf", "convnext_tiny")),
    *("torchvision/lraspp_mobilenet_v3_large", "timm/mobilenetv4_conv_small", "timm/tf_efficientnet_lite0"),
]


@pytest.fixture(scope="module")
def zoo():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        import model_zoo

    yield model_zoo
    del sys.modules["model_zoo"]


@pytest.mark.filterwarnings("error:left in float")
@pytest.mark.parametrize("name", NAMES)
def test_it_is_exact_on_every_backend_and_in_onnx(zoo, name, tmp_path):
    import onnxruntime

    model, x = zoo.prepared(name, 64)
    program = exact_program(tritlab.quantize(model, x), x[:2])
    program.export(tmp_path / "model.onnx", to="onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x.numpy()})
    assert_same_outputs(outputs, arrays_in(program.run(x.numpy())))
    assert zoo.unrounded_error(model, x) < 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_at_eight_bits_it_is_close_to_the_float_model(zoo, name):
    model, x = zoo.prepared(name, 64)
    # Random residual branches of full strength multiply any rounding error a hundredfold. Trained ones do not, and
    # neither do norms that shift their activations away from the bend.
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.fill_(0.5), norm.bias.fill_(0.5), norm.train().reset_running_stats()
    model(x)
    assert zoo.quantized_error(model.eval(), x, "int8") < 0.1
