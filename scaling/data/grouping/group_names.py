"""The words by which a column, a folder or a file says that it names a group of images."""

from scaling.data.readers.names import words

# The largest first, since a patient's lesions must stay together too. A cut that cannot keep the first of these
# columns whole is refused.
_SUBJECTS = (
    "group",
    "patient",
    "subject",
    "participant",
    "person",
    "individual",
    "donor",
    "case",
    "specimen",
    "video",
    "slide",
    "wsi",
    "study",
    "exam",
    "lesion",
    "clip",
    "scan",
    "site",
)
_RECORDINGS = (
    "seq",
    "sequence",
    "burst",
    "series",
    "session",
    "recording",
    "track",
    "take",
    "vid",
    "observation",
    "encounter",
    "visit",
)
# These may as well be the label, or have just two values, such as indoors and outdoors.
_SETTINGS = ("location", "camera", "cam", "station", "deployment", "hospital", "center", "centre", "scene")
# These name a group only as an id: `animal_id` does, and `animal` is the class.
_THINGS = (
    "animal",
    "mouse",
    "plant",
    "object",
    "sample",
    "event",
    "plot",
    "field",
    "plate",
    "pat",
    "user",
    "writer",
    "signer",
    "driver",
)
_ALL = (*_SUBJECTS, *_RECORDINGS, *_SETTINGS, *_THINGS)
_ID_WORDS = ("id", "name", "no", "num", "number", "uid", "code", "instance", "idx", "index")
# Under two classes, patient1 is one person, while clip1 is probably just the first clip of each.
_PEOPLE = {"patient", "subject", "participant", "person", "individual", "donor", "user", "writer", "signer", "driver"}
# A file called plant3_leaf.png or camera1_0042.png says too little.
IN_FILE_NAMES = ("patient", "subject", "participant", "person", "case", "video", "vid", "slide", "clip", "seq", "burst")


def _word_of(column: str) -> str | None:
    name = "".join(word for word in words(column) if word not in _ID_WORDS)
    word = name if name in _ALL else name.removesuffix("id")
    is_bare_thing = word in _THINGS and words(column) == (word,)
    return word if word in _ALL and not is_bare_thing else None


def group_rank(column: str) -> int | None:
    """Tell a column of groups by its name. Where not all can be kept whole, the lowest rank goes first."""
    word = _word_of(column)
    return _ALL.index(word) if word else None


def must_be_kept_whole(column: str) -> bool:
    return _word_of(column) in _SUBJECTS


def may_be_label(column: str) -> bool:
    return _word_of(column) in _SETTINGS


def names_a_group(folder: str) -> bool:
    """Tell a folder such as `patient007` or `video_ant3`."""
    return any(map(str.isdecimal, folder)) and any(word in _ALL for word in words(folder))


def are_ids(folders: list[str]) -> bool:
    """Tell folders that all name groups, if only as `p01` and `p02` do."""
    are_abbreviated = {words(folder.lower()) for folder in folders} in ({("p",)}, {("s",)}, {("v",)}, {("id",)})
    return are_abbreviated or all(map(names_a_group, folders))


def names_a_person(folder: str) -> bool:
    return not _PEOPLE.isdisjoint(words(folder))
