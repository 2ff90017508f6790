"""The warnings shown beside a test score when the test split is not independent of the training images."""

from collections.abc import Mapping

LEAKED = "test/leaked_images"
SHARED_GROUP = "test/shared_group_images"
GROUPS = "test/groups"


def overlap_warnings(counts: Mapping[str, float]) -> list[str]:
    """Return the warnings that a result calls for, given its `test/images` and the counts named above."""
    leaked = counts.get(LEAKED, 0)
    shared = counts.get(SHARED_GROUP, 0)
    total = counts.get("test/images", 0)
    of_all = f" of the {total:,.0f}" if total > 0 else ""
    warnings = []
    if leaked > 0:
        warnings.append(
            f"{leaked:,.0f}{of_all} test images are copies of training images or validation images, exact or near, so "
            "the scores may be too high. Remove them from one split."
        )
    if shared > 0:
        warnings.append(
            f"{shared:,.0f}{of_all} test images share a group, such as a patient or a video, with training or "
            "validation images, so the scores may be too high. Keep each group in one split."
        )
    return warnings
