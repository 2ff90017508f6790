"""The settings that cannot affect a run, given its model, optimiser and augmentation."""

from scaling.families.family import Family
from scaling.models.user_code import is_code
from scaling.study.augmentations import AUGMENTATIONS
from scaling.study.config import RunConfig
from scaling.study.run import FAMILY_KEYS, SHAPE_KEYS, Architecture
from scaling.study.unstated import UNSTATED
from scaling.train.optimizers import uses

# Of the named models.
_LACKING = {
    **dict.fromkeys(["resnet", "convnext"], ("patch_size", "heads", "mlp_size", "pool", "positions")),
    "swin": ("mlp_size", "pool", "positions"),
    "mixer": ("heads", "pool", "positions"),
}
_OF_A_PROBE = {
    *("objective", "freeze", "augmentation", "squash", "loss", "balance_classes", "folds"),
    *("subset_seed", "stratified", "max_val_images", "max_test_images", "seed"),
}


def _idle_shape_keys(shape: Architecture, family: Family | None) -> list[str]:
    if not shape.is_ours:
        return [*SHAPE_KEYS, *FAMILY_KEYS, "pre_logits"]
    if family is None:
        return [*_LACKING.get(shape.family, ()), *FAMILY_KEYS]
    used = {*family.space, *(key for key in ("heads", "mlp_size") if getattr(shape, key))}
    return [key for key in (*SHAPE_KEYS, *FAMILY_KEYS) if key not in used]


def idle_keys(
    config: RunConfig, shape: Architecture, family: Family | None, is_finetune: bool, whole_data: bool
) -> list[str]:
    """Return the settings that cannot affect this run. They are left unstated, so that duplicates collapse."""
    is_ours = shape.is_ours
    return [
        *({"beta1", "beta2", "momentum"} - uses(config.optimizer)),
        *(("cooldown_fraction",) if config.schedule != "wsd" else ()),
        *_idle_shape_keys(shape, family),
        *(("max_shift", "padding") if AUGMENTATIONS[config.augmentation].crop != "shift" else ()),
        *(() if AUGMENTATIONS[config.augmentation].mirror else ("alternate_flips",)),
        *(("mixup",) if AUGMENTATIONS[config.augmentation].deit else ()),
        *(("whiten",) if is_finetune else ()),
        *(("init",) if is_finetune != (config.init == "probe") else ()),
        *(UNSTATED.keys() - _OF_A_PROBE if config.objective == "probe" else ()),
        *(("model_args",) if is_ours or is_finetune else ()),
        *(("dropout", "stochastic_depth", "head_bias") if shape.factory else ()),
        *(("dropout", "stochastic_depth") if shape.hf_config else ()),
        *(() if shape.stem_stride else ("stem_stride",)),
        *(() if shape.timm_name and not is_finetune else ("pretrained",)),
        *(() if is_finetune else ("freeze",)),
        *(() if config.objective == "distill" or is_code(config.objective) else ("teacher",)),
        *(("objective_args",) if config.objective == "classify" else ()),
        *(("subset_seed", "stratified") if whole_data else ()),
    ]
