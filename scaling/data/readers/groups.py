"""Cutting held-out splits so that a group, such as a patient or a video, stays inside one."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from scaling.data.options import option
from scaling.data.readers.listing import Listing
from scaling.data.source import held_out_size
from scaling.errors import InputError


def _cuts(sizes: Counter[str], count: int, column: str) -> list[set[str]]:
    if len(sizes) <= count:
        raise InputError(
            f"{column} has {len(sizes)} values among the training images, too few to hold {count} out whole. Give the "
            f"table a split column, or cut across groups with {option('group_column', 'none')}."
        )
    wanted, cuts = held_out_size(sizes.total()), list[set[str]]()
    waiting = sorted(sizes, key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest())
    for later in range(count, 0, -1):
        cut, size = set[str](), 0
        for group in waiting:
            if size < wanted and size + sizes[group] <= 1.5 * wanted and len(cut) < len(waiting) - later:
                cut.add(group)
                size += sizes[group]
        cuts.append(cut or {min(waiting, key=sizes.__getitem__)})
        waiting = [group for group in waiting if group not in cuts[-1]]
    return cuts


def split_by_group(splits: Sequence[str], groups: Sequence[str], column: str, listing: Listing) -> list[str]:
    """Return each image's split, with those that the data lacks cut from train. An image without a group is its own."""
    own = [group or f"\0{at}" for at, group in enumerate(groups)]
    sizes = Counter(group for split, group in zip(splits, own, strict=True) if split == "train")
    held_out = sorted(set(splits) - {"train"})
    if shared := {group for split, group in zip(splits, own, strict=True) if split != "train" and group in sizes}:
        listing.notes.append(f"{len(shared):,} values of {column} are both in train and held out, in its own splits")
    if len(held_out) == 2 or len(sizes) == sizes.total():
        return list(splits)
    names = ("val", "test")[: 2 - len(held_out)]
    moved = {group: name for name, cut in zip(names, _cuts(sizes, len(names), column), strict=True) for group in cut}
    listing.splits_from = (
        f"{listing.splits_from}, with val cut from train by {column}" if held_out else f"whole groups of {column}"
    )
    # A source's only held-out split is the one to report on.
    return [moved.get(group, "train") if split == "train" else "test" for split, group in zip(splits, own, strict=True)]
