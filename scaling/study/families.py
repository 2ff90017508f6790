"""How the families are written for a reader."""

_NAMES = {"vit": "ViT", "resnet": "ResNet", "hybrid": "Hybrid"}


def family_name(family: str) -> str:
    return _NAMES.get(family, family)
