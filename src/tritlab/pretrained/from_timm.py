"""Models of timm."""

from pathlib import Path

from torch import nn

from tritlab.errors import require
from tritlab.ir.preprocessing import Preprocessing
from tritlab.pretrained.files import library_errors
from tritlab.pretrained.record import Pretrained


def load(source: str, classes: int | None, size: tuple[int, ...] | None) -> Pretrained:
    """Load a folder, a name on the hub, or one of timm's own names."""
    timm = require("timm", "hub")
    if Path(source).is_dir():
        name = f"local-dir:{source}"
    elif "/" in source:
        name = f"hf-hub:{source}"
    else:
        name = source
    with library_errors(source):
        model = timm.create_model(name, pretrained=True, num_classes=classes)
        if size and model.pretrained_cfg.get("fixed_input_size") and size != model.pretrained_cfg["input_size"][1:]:
            model = timm.create_model(name, pretrained=True, num_classes=classes, img_size=size)
    return described(model)


def described(model: nn.Module) -> Pretrained:
    """Return a model of timm with the classes and the preprocessing that its configuration gives."""
    data = require("timm.data", "hub")
    how = data.resolve_model_data_config(model)
    preprocessing = Preprocessing(
        white=1.0,
        crop=None if how["crop_mode"] == "squash" else min(float(how["crop_pct"]), 1.0),
        resampling=how["interpolation"],
        mean=tuple(map(float, how["mean"])),
        std=tuple(map(float, how["std"])),
    )
    classes = getattr(model, "pretrained_cfg", {}).get("label_names")
    if not classes and (subset := data.infer_imagenet_subset(model)):
        info = data.ImageNetInfo(subset)
        classes = [info.index_to_description(index).split(",")[0] for index in range(info.num_classes())]
    return Pretrained(model, classes, tuple(how["input_size"]), preprocessing)
