"""Plain float networks for `quantize` to start from.

In each function, `width` sets the number of channels or units, `classes` the number of outputs, and `input_shape` the
shape of one input, with the channels first and without the batch.
"""

from tritlab.nets.attention import vit
from tritlab.nets.binary import bi_real, group_net
from tritlab.nets.dense import unet
from tritlab.nets.gated import efficientnet_b0, mobilenet_v3_small
from tritlab.nets.mobile import mobilenet_v2
from tritlab.nets.normalize import Normalize
from tritlab.nets.residual import resnet18, resnet50
from tritlab.nets.sound import temporal
from tritlab.nets.stacks import alexnet, cnn, mlp, stack, vgg

__all__ = [
    "Normalize",
    "alexnet",
    "bi_real",
    "cnn",
    "efficientnet_b0",
    "group_net",
    "mlp",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "resnet18",
    "resnet50",
    "stack",
    "temporal",
    "unet",
    "vgg",
    "vit",
]
