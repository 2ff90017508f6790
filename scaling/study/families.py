"""How the families are written for a reader."""

_NAMES = {
    "vit": "ViT",
    "resnet": "ResNet",
    "hybrid": "Hybrid",
    "convnext": "ConvNeXt",
    "swin": "Swin",
    "mixer": "Mixer",
}


def family_name(family: str) -> str:
    return _NAMES.get(family, family)
