"""ResNet-18 and ResNet-50."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from tritlab.nets.parts import normed_conv
from tritlab.nets.sizes import check_sizes


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = normed_conv(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = normed_conv(outputs, outputs, 3)
        projection = normed_conv(inputs, outputs, 1, stride) if stride > 1 else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)
        return y.relu()


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        narrow = outputs // 4
        self.conv1, self.bn1 = normed_conv(inputs, narrow, 1)
        self.conv2, self.bn2 = normed_conv(narrow, narrow, 3, stride)
        self.conv3, self.bn3 = normed_conv(narrow, outputs, 1)
        projection = normed_conv(inputs, outputs, 1, stride) if inputs != outputs else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()
        y: Tensor = self.bn3(self.conv3(narrow)) + self.downsample(x)
        return y.relu()


def resnet18(width: int = 64, *, classes: int = 1000, input_shape: Sequence[int] = (3, 224, 224)) -> nn.Sequential:
    """Return ResNet-18 (He et al., 2016), whose `state_dict` has the keys of timm's and torchvision's."""
    return _resnet(_BasicBlock, (2, 2, 2, 2), 1, width, classes, input_shape)


def resnet50(width: int = 64, *, classes: int = 1000, input_shape: Sequence[int] = (3, 224, 224)) -> nn.Sequential:
    """Return ResNet-50 (He et al., 2016) with its strides on the 3×3 layers. It has torchvision's `state_dict` keys."""
    return _resnet(_Bottleneck, (3, 4, 6, 3), 4, width, classes, input_shape)


def _resnet(
    block: Callable[[int, int, int], nn.Module],
    depths: Sequence[int],
    expansion: int,
    width: int,
    classes: int,
    input_shape: Sequence[int],
) -> nn.Sequential:
    check_sizes(input_shape, width, classes)
    conv, norm = normed_conv(input_shape[0], width, 7, stride=2)
    parts = OrderedDict(conv1=conv, bn1=norm, relu=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1))
    channels = width
    for stage, depth in enumerate(depths):
        inputs, channels = channels, expansion * width * 2**stage
        first = block(inputs, channels, 2 if stage else 1)
        parts[f"layer{stage + 1}"] = nn.Sequential(first, *(block(channels, channels, 1) for _ in range(depth - 1)))
    parts.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, classes))
    return nn.Sequential(parts)
