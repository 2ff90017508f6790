"""Recognising the names of columns, folders and files that identify a group of images, such as a patient."""

from scaling.data.readers.names import words

# Larger units come first: keeping a patient whole also keeps their lesions whole. A cut is refused if it cannot keep
# the groups of the first such column whole.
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
# Such a column may be the label itself, or have just two values, such as indoors and outdoors.
_PLACES = ("location", "camera", "cam", "station", "deployment", "hospital", "center", "centre", "scene")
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
_GROUP_WORDS = (*_SUBJECTS, *_RECORDINGS, *_PLACES, *_THINGS)
_ID_WORDS = ("id", "name", "no", "num", "number", "uid", "code", "instance", "idx", "index")
# Under two classes, patient1 is one person, while clip1 is probably just the first clip of each.
_PEOPLE = {"patient", "subject", "participant", "person", "individual", "donor", "user", "writer", "signer", "driver"}
# A file called plant3_leaf.png or camera1_0042.png says too little.
IN_FILE_NAMES = ("patient", "subject", "participant", "person", "case", "video", "vid", "slide", "clip", "seq", "burst")


def _group_word(column: str) -> str | None:
    """Return the group word that a column is named by, as "patient" for `patient_id` or `patientid`, or None."""
    name = "".join(word for word in words(column) if word not in _ID_WORDS)
    word = name if name in _GROUP_WORDS else name.removesuffix("id")
    is_bare_thing = word in _THINGS and words(column) == (word,)
    return word if word in _GROUP_WORDS and not is_bare_thing else None


def group_rank(column: str) -> int | None:
    """Return a group column's priority (lowest is kept whole first), or None if the name is not of a group."""
    word = _group_word(column)
    return _GROUP_WORDS.index(word) if word else None


def must_be_kept_whole(column: str) -> bool:
    return _group_word(column) in _SUBJECTS


def may_be_label(column: str) -> bool:
    return _group_word(column) in _PLACES


def names_a_group(folder: str) -> bool:
    """Tell whether a folder's name has a group word and a number, as `patient007` and `video_ant3` do."""
    return any(map(str.isdecimal, folder)) and any(word in _GROUP_WORDS for word in words(folder))


def are_ids(folders: list[str]) -> bool:
    """Tell whether all the folders name groups. Abbreviations such as `p01` and `p02` count."""
    are_abbreviated = {words(folder.lower()) for folder in folders} in ({("p",)}, {("s",)}, {("v",)}, {("id",)})
    return are_abbreviated or all(map(names_a_group, folders))


def names_a_person(folder: str) -> bool:
    return not _PEOPLE.isdisjoint(words(folder))
