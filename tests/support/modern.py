"""Small networks of the kinds that people bring, each with an example."""

import torch
from torch import nn
from torch.nn import functional

from support.models import Call


def block(inputs, outputs, stride=1, activation=nn.ReLU):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation(inplace=True)
    )


class UNet(nn.Module):
    def __init__(self, transposed):
        super().__init__()
        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 16)])
        ups = (
            nn.ConvTranspose2d(16, 16, 2, 2) if transposed else nn.UpsamplingBilinear2d(scale_factor=2) for _ in "ab"
        )
        self.up, self.merge = nn.ModuleList(ups), nn.ModuleList([block(32, 16), block(24, 8)])
        self.head = nn.Conv2d(8, 3, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x, skip = up(x), skips.pop()
            x = functional.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            x = merge(torch.cat([skip, x], 1))
        return self.head(x)


class Detector(nn.Module):
    """Three heads on SiLU blocks. It gives decoded boxes, each one's best class, and the heads' raw maps."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(block(inputs, 12, 2, nn.SiLU) for inputs in (3, 12, 12))
        self.heads = nn.ModuleList(nn.Conv2d(12, 2 * 8, 1) for _ in self.stages)
        self.register_buffer("anchors", torch.rand(3, 1, 2, 1, 1, 2) + 1)

    def forward(self, x):
        boxes, raw = [], []
        for level, (stage, head) in enumerate(zip(self.stages, self.heads, strict=True)):
            x = stage(x)
            batch, _, height, width = x.shape
            raw.append(head(x).view(batch, 2, 8, height, width).permute(0, 1, 3, 4, 2).contiguous())
            grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), 2).float()
            y = raw[-1].sigmoid().clone()
            y[..., :2] = (y[..., :2] * 2 - 0.5 + grid) * 2 ** (level + 1)
            y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * self.anchors[level]
            boxes.append(y.view(batch, -1, 8))
        boxes = torch.cat(boxes, 1)
        return {"boxes": boxes, "labels": boxes[..., 5:].argmax(-1), "loss": None, "raw": raw}


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 6, padding_idx=0) for rows in (7, 30))
        self.body = nn.Sequential(nn.Linear(17, 24), nn.LayerNorm(24), nn.Mish(), nn.Linear(24, 3), nn.LogSoftmax(1))

    def forward(self, numbers, categories):
        return self.body(torch.cat([numbers, *(table(categories[:, i]) for i, table in enumerate(self.tables))], 1))


def espcn():
    layers = nn.Conv2d(1, 16, 5, padding=2), nn.Tanh(), nn.Conv2d(16, 8, 3, padding=1), nn.Tanh()
    return nn.Sequential(*layers, nn.Conv2d(8, 9, 3, padding=1), nn.PixelShuffle(3))


def convnext():
    def forward(m, x):
        x = m.stem(x)
        y = m.mlp(m.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return m.head((x + 0.5 * y).mean((-2, -1)))

    mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))
    depthwise = nn.Conv2d(16, 16, 7, padding=3, groups=16)
    return Call(forward, stem=nn.Conv2d(3, 16, 2, 2), depthwise=depthwise, mlp=mlp, head=nn.Linear(16, 5))


def _images(channels, height=16, width=16):
    return lambda: torch.randn(6, channels, height, width)


MODELS = {
    "transposed u-net": (lambda: UNet(transposed=True), _images(3, 18, 13)),
    "bilinear u-net": (lambda: UNet(transposed=False), _images(3, 18, 13)),
    "detector": (Detector, _images(3, 24, 16)),
    "espcn": (espcn, _images(1)),
    "convnext": (convnext, _images(3)),
    "table": (Table, lambda: (torch.randn(64, 5), torch.randint(7, (64, 2)))),
}
