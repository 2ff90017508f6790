"""The Lightning module, its checkpoints and its W&B mirror."""
