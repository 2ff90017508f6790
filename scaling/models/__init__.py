"""Model names, their timm modules and their cost."""
