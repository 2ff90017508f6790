"""What the name of a model or of a run gives away."""

import re

import pandas as pd

# A hybrid is a ViT on a ResNet stem, as in R50+ViT-B/16, vit_base_r50_s16 or resnet26_vit.
_PAPER_FAMILIES = {
    "hybrid": re.compile(
        r"(?<![a-z])r(esnet)?\d*(x\d)? ?\+ ?(vit|ti|[sblh]/)|vit\w*?[_-](r\d*[_-]s\d+|resnet|r\d+(?![\da-z]))|"
        r"(?<![a-z])r(esnet)?\d+[_-]vit"
    ),
    "vit": re.compile(r"(?<![a-z])(vit|deit)(?![a-z]{2})|vision[ _-]?transformer"),
    "resnet": re.compile(r"resnet|(?<![a-z\d])(?<!\d[_ -])bit(?![a-z])|(?<![a-z\d])r\d+x\d"),
}
# A name that shows one of these and another family too, as swin_resnet does, belongs to neither.
_NEWER_FAMILIES = {
    "convnext": re.compile(r"(?<![a-z])conv[_-]?next"),
    "swin": re.compile(r"(?<![a-z])swin(v\d|transformer|[tsbl])?(?![a-z])"),
    "mixer": re.compile(r"(?<![a-z])(?<!conv[_-])(mlp)?mixer(?![a-z])"),
}
# timm's and torchvision's other families, as their models' names start.
_TIMM_FAMILY = re.compile(
    r"(?:timm[:/])?(?:tf_|gluon_|legacy_)?(?:se|eca)?("
    r"efficientnet|efficientformer|efficientvit|mobilenet|mobilevit|mobileone|regnet|resnext|resnest|res2net|densenet|"
    r"vgg|repvgg|repvit|inception|xception|nfnet|dm_nfnet|mnasnet|shufflenet|squeezenet|ghostnet|rexnet|hrnet|dla|dpn|"
    r"beit|eva|cait|xcit|levit|maxvit|coatnet|coat|pit|pvt|twins|volo|davit|gcvit|fastvit|tiny_vit|crossvit|convit|"
    r"mvit|hiera|focalnet|edgenext|poolformer|convformer|caformer|convmixer|resmlp|gmlp|mambaout"
    r")(?:v\d|[xyzv]|b\d)?(?![a-z])"
)
# Other architectures have hybrids of their own, as MobileNetV4 does, and some end in "vit", as Tiny-ViT does.
_OTHER_ARCHITECTURES = re.compile(
    r"(?<!image)(?<!res)(?<![a-z]res)nets?(?![a-z])|netv\d|next|former|swin|mixer|(mobile|efficient|tiny|max|fast|rep)[_-]?vit"
)
# In timm, what follows the dot says how the weights were trained, as in regnety_160.deit_in1k.
_WEIGHTS_TAG = re.compile(r"(?<=\w)\.[a-z]\w*$")
SEED_IN_NAME = re.compile(r"[\s_,/-]*(?<![a-z])(?:seed|rep|repeat|fold)[\s=_-]?(\d{1,15})", re.I)
_COUNTER = re.compile(r"[\s_,/-]+(?:run|trial)[\s=_-]?\d{1,15}$", re.I)


def family_of(name: object) -> str | None:
    """Tell a family from a model's or a run's name, where the name shows just one."""
    text = _WEIGHTS_TAG.sub("", str(name)[:200].lower())
    families = [family for family, pattern in _PAPER_FAMILIES.items() if pattern.search(text)]
    if newer := [family for family, pattern in _NEWER_FAMILIES.items() if pattern.search(text)]:
        return newer[0] if len(newer) == 1 and not families else None
    if "hybrid" in families:
        return "hybrid"
    starts_with_family = any(_PAPER_FAMILIES[family].match(text) for family in families)
    if _OTHER_ARCHITECTURES.match(text) or (_OTHER_ARCHITECTURES.search(text) and not starts_with_family):
        return None
    if "hybrid" in text:
        return "hybrid"
    return families[0] if len(families) == 1 else None


def timm_family_of(name: object) -> str | None:
    """Tell the family of a model that we do not build, such as `efficientnet` for `tf_efficientnet_b3.ns_jft_in1k`."""
    match = _TIMM_FAMILY.match(str(name)[:200].lower())
    return match[1].removeprefix("dm_") if match else None


def without_seed(names: pd.Series, seeds: pd.Series | None = None) -> pd.Series:
    """Return run names without their seeds: `seed3` anywhere, and at the end `-run3`, or `-3` where 3 is the seed."""
    stems = names.astype(str).str.replace(SEED_IN_NAME, "", regex=True).str.replace(_COUNTER, "", regex=True)
    if seeds is not None:
        parts = stems.str.extract(r"^(?P<stem>.*?)[\s_-]+s?(?P<number>\d{1,15})$")
        if (pd.to_numeric(parts["number"]) == pd.to_numeric(seeds, errors="coerce")).all():
            return parts["stem"]
    return stems
