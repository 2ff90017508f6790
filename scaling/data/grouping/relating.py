"""Grouping a source's related images, and assigning each image to train, val or test.

Images are related by being copies of one picture, or by a `Tie`: a patient, a video or a folder that they share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from scaling.data.grouping.cutting import Groups, cut
from scaling.data.grouping.linking import joined, linked
from scaling.data.grouping.near_copies import near_copies
from scaling.data.grouping.ties import FOLDERS, Paths, Tie, column_ties, file_name_ties, folder_ties, siblings_by_name
from scaling.data.options import is_none, option
from scaling.data.source import TEST, TRAIN, VAL, Relations
from scaling.errors import InputError

# Ties that cross, such as patients and sites, can chain nearly all the images into one group.
_LARGEST_GROUP_SHARE = 0.9
# Blank or look-alike slices can link different patients as copies. Those links are dropped if they would cost more
# than this share of the images that could be held out.
_LOSS_TO_COPIES = 0.25
# A confidence interval over fewer test groups than this is hardly usable.
_MIN_TEST_GROUPS = 3


@dataclass(frozen=True)
class Clues:
    """The evidence for grouping, with a row for each image in split order. `columns` are those that name groups."""

    split_sizes: dict[str, int]
    labels: np.ndarray
    digests: np.ndarray
    signatures: np.ndarray
    paths: list[str]
    columns: dict[str, list[str | None]]


@dataclass
class Findings:
    """What to tell the user: the names of the ties that a cut `kept_together`, and other `notes`."""

    kept_together: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _copies(clues: Clues, paths: Paths) -> np.ndarray:
    """Return each image's group of exact copies, near copies and augmented siblings."""
    labels = clues.labels[:, 0].astype(np.int64)
    _, distinct_images, exact_groups = np.unique(clues.digests, return_index=True, return_inverse=True)
    near_pairs = near_copies(clues.signatures[distinct_images], labels[distinct_images])
    near_groups = linked(len(labels), distinct_images[near_pairs])
    return joined(near_groups, exact_groups, siblings_by_name(paths, labels))


def _ties(clues: Clues, paths: Paths, group_column: str | None) -> list[Tie]:
    if is_none(group_column):
        return []
    ties = column_ties(clues.columns, user_named=bool(group_column))
    if group_column:
        return ties
    labels = clues.labels[:, 0].astype(np.int64)
    return [*ties, *file_name_ties(paths, labels), *folder_ties(paths, labels)]


def _also_outside_test(codes: np.ndarray, roles: np.ndarray) -> np.ndarray:
    """Mark the test images whose code also occurs in another split."""
    return (roles == TEST) & (codes >= 0) & np.isin(codes, codes[roles != TEST])


def _repeats(codes: np.ndarray) -> bool:
    coded = codes[codes >= 0]
    return len(np.unique(coded)) < len(coded)


def _divided_by(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return smaller groups, in which images share both their group and their code."""
    # Codes start from -1.
    group_and_code = groups * (codes.max() + 2) + codes + 1
    return np.unique(group_and_code, return_inverse=True)[1]


class _Grouping:
    """Merges groups of images, starting from the copies and adding ties while the splits can still be cut.

    `indivisible` numbers the groups that a cut must keep whole, and `training` holds those of the training split.
    """

    def __init__(self, roles: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> None:
        self._is_train = roles == TRAIN
        self._is_test = roles == TEST
        self._cuts = 3 - len(np.unique(roles))
        self._labels = labels[self._is_train]
        self.ties: list[Tie] = []
        self.copies = self.indivisible = copies
        self.training = self._training_groups(copies)
        if not self.can_be_cut:
            self.copies = self.indivisible = np.arange(len(roles))
            self.training = self._training_groups(self.indivisible)

    def _training_groups(self, groups: np.ndarray) -> Groups:
        return Groups(groups[self._is_train], self._labels)

    def _joined_with(self, tie: Tie, copies: np.ndarray) -> np.ndarray:
        return joined(copies, tie.codes, *(earlier.codes for earlier in self.ties))

    @property
    def can_be_cut(self) -> bool:
        return len(self.training.spare) >= self._cuts

    @property
    def interval_groups(self) -> np.ndarray:
        """The groups that confidence intervals treat as independent units."""
        groups = self.copies
        for tie in self.ties:
            if tie.precaution:
                continue
            larger = joined(groups, tie.codes)
            before = len(np.unique(groups[self._is_test]))
            after = len(np.unique(larger[self._is_test]))
            # If a supplied test split comes from one hospital, the units are its patients and not the hospital.
            has_smaller_groups = before < self._is_test.sum()
            is_too_coarse = has_smaller_groups and after < _MIN_TEST_GROUPS <= before
            if tie.required or not is_too_coarse:
                groups = larger
        return groups

    def _is_usable(self, training: Groups, tie: Tie) -> bool:
        """Tell whether the groups that a tie would give still allow a useful cut."""
        if tie.required and not self._cuts:
            return True
        if len(training.spare) < max(1, self._cuts):
            return False
        is_chained = training.sizes.max() > _LARGEST_GROUP_SHARE * len(self._labels)
        loses_most_classes = 2 * training.spare_classes < self.training.spare_classes
        return tie.required or not (is_chained or loses_most_classes)

    def add(self, tie: Tie) -> bool:
        """Join the groups by a tie, unless that leaves too few. Tell whether it was done."""
        copies = self.copies
        indivisible = self._joined_with(tie, copies)
        training = self._training_groups(indivisible)
        copies_within = _divided_by(copies, tie.codes)
        has_copy_across = np.bincount(copies)[copies] > np.bincount(copies_within)[copies_within]
        # If most images have a copy in another of the tie's groups, those groups are versions of the same pictures.
        are_versions = not tie.required and has_copy_across.mean() >= 1 / 2
        # Otherwise such copies may be look-alikes, and the links between them are dropped if they spoil the cut.
        if has_copy_across.any() and not (tie.precaution or are_versions):
            unchained = self._joined_with(tie, copies_within)
            unchained_training = self._training_groups(unchained)
            costs_too_much = training.spare_images < (1 - _LOSS_TO_COPIES) * unchained_training.spare_images
            if costs_too_much or not self._is_usable(training, tie):
                copies = copies_within
                indivisible = unchained
                training = unchained_training
        if not self._is_usable(training, tie):
            return False
        self.ties.append(tie)
        self.copies = copies
        self.indivisible = indivisible
        self.training = training
        return True

    def kept_together(self) -> list[str]:
        """Return the names of the ties, and "copies", that link at least two training images."""
        kinds = [*((tie.name, tie.codes) for tie in self.ties), ("copies", self.copies)]
        names = list(dict.fromkeys(name for name, codes in kinds if _repeats(codes[self._is_train])))
        # Ties of folders come innermost first, and only the outermost is worth naming.
        inner_folders = [name for name in names if name.startswith(FOLDERS)][:-1]
        return [name for name in names if name not in inner_folders]


def _too_few_groups_message(tie: Tie, roles: np.ndarray) -> str:
    count = len(np.unique(tie.codes[(roles == TRAIN) & (tie.codes >= 0)]))
    return (
        f"the training images are in {count:,} groups of {tie.name}, too few to hold some out whole and still train on "
        "every class"
    )


def _overlap_notes(tie: Tie, roles: np.ndarray) -> list[str]:
    is_coded = tie.codes >= 0
    shared = np.intersect1d(tie.codes[is_coded & (roles == TRAIN)], tie.codes[is_coded & (roles != TRAIN)])
    return [f"{len(shared):,} groups of {tie.name} are both in train and held out"] if len(shared) else []


def _given_roles(split_sizes: dict[str, int]) -> np.ndarray:
    # A source's only held-out split is the one to report on.
    roles = [TRAIN, VAL, TEST] if len(split_sizes) == 3 else [TRAIN, TEST][: len(split_sizes)]
    return np.repeat(np.array(roles, np.int8), list(split_sizes.values()))


def relate(clues: Clues, classes: Sequence[str], group_column: str | None) -> tuple[Relations, Findings]:
    """Group a source's images, and cut the held-out splits that it lacks. Too few images leave those empty."""
    roles = _given_roles(clues.split_sizes)
    cuts = 3 - len(clues.split_sizes)
    paths = Paths(clues.paths, classes)
    copies = _copies(clues, paths)
    grouping = _Grouping(roles, clues.labels, copies)
    findings = Findings()
    if not grouping.can_be_cut:
        return Relations(roles, copies, copies, np.zeros(len(roles), bool)), findings
    # The ties that show images to be related, so that a group in two splits is reported.
    reported_ties = []
    for tie in _ties(clues, paths, group_column):
        is_kept = grouping.add(tie)
        if tie.required and not is_kept:
            raise InputError(
                f"{_too_few_groups_message(tie, roles)}. Give the table a split column, or cut across groups with "
                f"{option('group_column', 'none')}."
            )
        if not tie.precaution and (is_kept or tie.named):
            reported_ties.append(tie)
            if cuts and not is_kept:
                findings.notes.append(f"{_too_few_groups_message(tie, roles)}, so they are cut across")
    if cuts:
        findings.kept_together = grouping.kept_together()
        # Validation takes what is unrelated to a given test split, or its choices would flatter the test score.
        related_to_test = np.isin(grouping.indivisible[roles == TRAIN], grouping.indivisible[roles == TEST])
        cut_roles = [TEST, VAL] if cuts == 2 else [VAL]
        for role, images in zip(cut_roles, cut(grouping.training, cuts, related_to_test), strict=True):
            roles[images] = role
    shares_group = np.zeros(len(roles), bool)
    for tie in reported_ties:
        shares_group |= _also_outside_test(tie.codes, roles)
        findings.notes += _overlap_notes(tie, roles)
    return Relations(roles, grouping.interval_groups, copies, shares_group), findings
