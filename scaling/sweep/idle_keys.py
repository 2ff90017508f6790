"""The settings that cannot affect a run, given its model, optimiser and augmentation."""

from scaling.families.family import Family
from scaling.models.user_code import is_code
from scaling.study.augmentations import AUGMENTATIONS
from scaling.study.config import RunConfig
from scaling.study.run import FAMILY_KEYS, SHAPE_KEYS, Architecture
from scaling.study.unstated import UNSTATED
from scaling.train.optimizers import uses

# The shape keys that the named models of each family do not have.
_LACKING = {
    "resnet": ("patch_size", "heads", "mlp_size", "pool", "positions"),
    "convnext": ("patch_size", "heads", "mlp_size", "pool", "positions"),
    "swin": ("mlp_size", "pool", "positions"),
    "mixer": ("heads", "pool", "positions"),
}
# The only settings that can change a probe.
_PROBE_KEYS = {
    "objective", "freeze", "augmentation", "squash", "loss", "balance_classes", "folds",
    "subset_seed", "stratified", "max_val_images", "max_test_images", "seed",
}  # fmt: skip


def _idle_shape_keys(shape: Architecture, family: Family | None) -> list[str]:
    if not shape.is_ours:
        return [*SHAPE_KEYS, *FAMILY_KEYS, "pre_logits"]
    if family is None:
        return [*_LACKING.get(shape.family, ()), *FAMILY_KEYS]
    used_keys = {*family.space, *(key for key in ("heads", "mlp_size") if getattr(shape, key))}
    return [key for key in (*SHAPE_KEYS, *FAMILY_KEYS) if key not in used_keys]


def idle_keys(
    config: RunConfig, shape: Architecture, family: Family | None, *, is_finetune: bool, whole_data: bool
) -> list[str]:
    """Return the settings that cannot affect this run. The caller resets them, so that equal runs get one id."""
    augmentation = AUGMENTATIONS[config.augmentation]
    idle = _idle_shape_keys(shape, family)
    idle += {"beta1", "beta2", "momentum"} - uses(config.optimizer)
    if config.schedule != "wsd":
        idle.append("cooldown_fraction")

    if augmentation.crop != "shift":
        idle += ["max_shift", "padding"]
    if not augmentation.mirror:
        idle.append("alternate_flips")
    if augmentation.deit:
        idle.append("mixup")
    if whole_data:
        idle += ["subset_seed", "stratified"]

    idle.append("whiten" if is_finetune else "freeze")
    # `init: probe` applies only to fine-tuning, and the other values only to training from scratch.
    if is_finetune != (config.init == "probe"):
        idle.append("init")
    if shape.is_ours or is_finetune:
        idle.append("model_args")
    if not shape.timm_name or is_finetune:
        idle.append("pretrained")
    if shape.factory or shape.hf_config:
        idle += ["dropout", "stochastic_depth"]
    if shape.factory:
        idle.append("head_bias")
    if not shape.stem_stride:
        idle.append("stem_stride")

    if config.objective == "probe":
        idle += UNSTATED.keys() - _PROBE_KEYS
    if config.objective == "classify":
        idle.append("objective_args")
    if config.objective != "distill" and not is_code(config.objective):
        idle.append("teacher")
    return idle
