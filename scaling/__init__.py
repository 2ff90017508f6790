"""CNN or ViT, at your budget and your amount of data? Scaling studies with honest intervals."""

__version__ = "0.1.0"
