"""Related images stay on one side of every split that we cut."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import tiny_run, train_here
from pictures import encoded, pixels_of, put
from PIL import Image, ImageEnhance, ImageOps

import scaling
from scaling import InputError, check_source, open_source, pack_source
from scaling.data.grouping.cutting import Groups, cut
from scaling.data.grouping.linking import linked
from scaling.data.grouping.near_copies import near_copies
from scaling.data.grouping.signatures import signatures, thumbnail
from scaling.data.guard import how_it_was_read
from scaling.data.store import writer
from scaling.deploy.card import model_card

CLASSES = ("owl", "elk")
GROUPS, MEMBERS = 20, 4


@pytest.fixture(autouse=True)
def index_in_this_process(monkeypatch):
    monkeypatch.setattr(writer, "usable_cores", lambda: 1)


def marked(group, member):
    """Noise whose mean red says which group it is of, and nothing of its class. No two are near copies."""
    pixels = np.random.default_rng([group, member]).integers(0, 40, (16, 16, 3), np.uint8)
    pixels[..., 0] = 10 * group
    return Image.fromarray(pixels)


def groups_in(split):
    return set((pixels_of(split)[:, 0, 8, 8] // 10).tolist())


def members(mixed=False):
    for group in range(GROUPS):
        for member in range(MEMBERS):
            yield group, member, (member if mixed else group) % 2


def as_files(pattern, header=None, row=None, mixed=False):
    def write(root):
        lines = [header]
        for group, member, label in members(mixed):
            cells = {"g": group, "m": member, "c": CLASSES[label], "half": group // 2, "n": 100 * group + member}
            path = pattern.format(**cells, big=8800 + 7 * group)
            put(root / path, encoded(marked(group, member)))
            lines.append(row and row.format(**cells, path=path))
        if header:
            put(root / "labels.csv", "\n".join(lines).encode())
        return root

    return write


def as_parquet(root):
    rows = [
        {"image": {"bytes": encoded(marked(group, member))}, "label": label, "sequence_id": group}
        for group, member, label in members()
    ]
    root.mkdir()
    pq.write_table(pa.Table.from_pylist(rows), root / "train.parquet")
    return root


def as_tar(root):
    root.mkdir()
    with tarfile.open(root / "train.tar", "w") as archive:
        for at, (group, member, label) in enumerate(members()):
            record = json.dumps({"label": label, "subject": group}).encode()
            for name, content in ((f"{at}.png", encoded(marked(group, member))), (f"{at}.json", record)):
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return root


def as_npz(root):
    groups, _, labels = zip(*members(), strict=True)
    root.mkdir()
    images = np.stack([marked(group, member) for group, member, _ in members()])
    np.savez(root / "scans.npz", images=images, labels=labels, patient_ids=groups)
    return root


LEAKING = {
    "folders inside a class": (as_files("{c}/take_{g}/{m}.png"), "folders such as take_1"),
    "names that each class reuses": (as_files("{c}/clip{half}/{m}.png"), "folders such as clip0"),
    "a patient under both classes": (as_files("{c}/patient{g}/{m}.png", mixed=True), "folders such as patient0"),
    "folders above the class": (as_files("subject{g}/{c}/{m}.png", mixed=True), "folders such as subject0"),
    "two levels above": (as_files("subject{g}/visit{m}/{c}/a.png", mixed=True), "folders such as subject0"),
    "one class under each": (as_files("P{g}/{c}/visit{m}/a.png"), "folders such as P0"),
    "numbers above the class": (as_files("{big}/{c}/{m}.png", mixed=True), "folders such as 8800"),
    "roboflow": (as_files("{c}/IMG{g}_png.rf.{n:032x}.png"), "copies"),
    "augmented": (as_files("{c}/photo{g}_aug{m}.png"), "copies"),
    "file names": (as_files("{c}/patient{g}_slice{m}.png", mixed=True), "file names such as patient0"),
    "a column": (as_files("all/{n}.png", "file,label,Seq ID", "{path},{c},{g}"), "Seq ID"),
    "a location": (as_files("all/{n}.png", "file,label,location", "{path},{c},{g}", mixed=True), "location"),
    "two columns": (as_files("all/{n}.png", "file,label,burst,camera", "{path},{c},{n},{g}"), "camera"),
    "a table's paths": (as_files("x/id{g}/study{m}/a.png", "path,label", "{path},{c}"), "folders such as id0"),
    "parquet": (as_parquet, "sequence_id"),
    "tar": (as_tar, "subject"),
    "npz": (as_npz, "patient_id"),
}


@pytest.mark.parametrize("name", LEAKING)
def test_no_group_is_on_two_sides_and_the_line_says_what_was_kept_together(tmp_path, name):
    write, kept = LEAKING[name]
    data = write(tmp_path / "data")
    for source in (open_source(data), pack_source(data, tmp_path / "pack")):
        splits = (source.train, source.val, source.test)
        assert sorted(group for split in splits for group in groups_in(split)) == list(range(GROUPS))
        counts = [np.bincount(split.labels(np.arange(len(split)))[:, 0]).tolist() for split in splits]
        assert counts == [[32, 32], [4, 4], [4, 4]]
        assert f"by whole groups of {kept}" in how_it_was_read(source)


@pytest.mark.parametrize("pattern", ["{c}/part_{g}/{m}.png", "{c}/images/{n}.png", "{c}/leaf_crop_{n}.png"])
def test_storage_and_counting_make_no_groups(tmp_path, pattern):
    assert check_source(as_files(pattern)(tmp_path)).reading.endswith("8 test images, val and test cut from train.")


def test_the_user_may_cut_across_groups_and_that_is_other_data(tmp_path):
    as_files("{c}/take_{g}/{m}.png")(tmp_path)
    whole, across = open_source(tmp_path), open_source(tmp_path, group_column="none")
    assert groups_in(across.test) & groups_in(across.train)
    assert whole.fingerprint != across.fingerprint
    assert whole.has_images_of(across.images_fingerprint)


def test_folders_that_could_be_classes_or_people_are_asked_about(tmp_path):
    for group, name in enumerate(["ada", "bo", "cy", "di", "ed", "flo", "gil", "hal"]):
        for member in range(2):
            put(tmp_path / name / CLASSES[group % 2] / f"{member}.png", encoded(marked(group, member)))
    with pytest.raises(InputError, match="could be ada, bo and cy, or elk and owl"):
        open_source(tmp_path)
    assert "whole groups of folders such as" in check_source(tmp_path, class_depth=2).reading


def test_a_blank_slice_in_every_patient_does_not_undo_the_patients(tmp_path):
    as_files("{c}/patient{g}/{m}.png")(tmp_path)
    for folder in tmp_path.glob("*/patient*"):
        put(folder / "edge.png", encoded(Image.new("RGB", (16, 16), (250, 0, 0))))
    source = open_source(tmp_path)
    assert groups_in(source.test) & groups_in(source.train) == {25}
    assert len(source.test) == 10


def scene(seed):
    blocks = np.random.default_rng(seed).integers(20, 200, (5, 5, 3), np.uint8)
    return Image.fromarray(blocks).resize((48, 48), Image.Resampling.BICUBIC)


def copies_among(pictures, labels):
    links = near_copies(signatures([thumbnail(picture) for picture in pictures]), np.array(labels))
    return linked(len(pictures), links)


@pytest.mark.parametrize("originals", [40, 450], ids=["all pairs", "trees"])
def test_a_picture_is_found_again_after_the_usual_changes(originals):
    changes = [
        lambda picture: picture,
        lambda picture: Image.open(io.BytesIO(encoded(picture, "JPEG", quality=60))),
        lambda picture: ImageOps.mirror(picture.resize((100, 70))),
        lambda picture: ImageEnhance.Brightness(picture).enhance(1.25),
        lambda picture: picture.crop((1, 0, 48, 47)),
    ]
    pictures = [change(picture) for picture in map(scene, range(originals)) for change in changes]
    truth = np.arange(len(pictures)) // len(changes)
    groups = copies_among(pictures, truth % 3)
    assert (truth[groups] == truth).all()
    assert (groups == len(changes) * truth).mean() >= 0.99


def test_a_class_of_images_that_look_alike_is_not_one_group_but_its_copies_are_found():
    random = np.random.default_rng(0)
    looks = [np.asarray(scene(label)) + random.integers(0, 24, (48, 48, 3), np.uint8) for label in [0, 1] * 50]
    pictures = [Image.fromarray(pixels) for pixels in [*looks, looks[7] + 9]]
    assert copies_among(pictures, [0, 1] * 50 + [1]).tolist() == [*range(100), 7]


def test_a_slow_drift_through_a_whole_class_is_not_one_group():
    keyframes = [scene(seed) for seed in range(9)]
    pictures = [Image.blend(keyframes[at // 40], keyframes[at // 40 + 1], at % 40 / 40) for at in range(320)]
    assert np.bincount(copies_among(pictures, [0] * 320)).max() <= 160


def test_different_clothes_are_hardly_ever_taken_for_copies():
    split = open_source("fashion-mnist-small").splits["train"]
    pictures = [Image.fromarray(pixels).convert("RGB") for pixels in split.pixels[:3000]]
    assert len(np.unique(copies_among(pictures, split.classes[:3000]))) >= 0.995 * len(pictures)


def test_the_cut_is_stratified_and_every_class_keeps_a_training_image():
    labels = np.repeat(np.arange(32), [700, 200, 70, 3, *[1] * 27, 2])
    held_out = cut(Groups(np.arange(len(labels)), labels[:, None]), 2, np.zeros(len(labels), bool))
    for images in held_out:
        assert np.bincount(labels[images], minlength=4)[:4].tolist() == pytest.approx([70, 20, 7, 1], abs=2)
        assert 3 in labels[images]
    assert len(set(np.delete(labels, np.concatenate(held_out)))) == 32


def test_many_classes_of_two_images_give_both_splits_their_tenth():
    labels = np.arange(400) // 2
    held_out = cut(Groups(np.arange(400), labels[:, None]), 2, np.zeros(400, bool))
    assert [len(images) for images in held_out] == [40, 40]
    assert len(set(labels[np.concatenate(held_out)])) == 80


def test_a_label_that_is_only_ever_second_keeps_a_training_image():
    labels = np.stack([np.zeros(40, int), np.where(np.arange(40) < 30, np.arange(40) + 1, -1)], axis=1)
    held_out = cut(Groups(np.arange(40), labels), 2, np.zeros(40, bool))
    assert min(np.concatenate(held_out)) >= 30


def test_unnamed_frames_of_a_video_are_one_group_in_the_cut_and_in_the_interval(tmp_path):
    for video in range(40):
        for frame in range(5):
            pixels = np.asarray(scene(video).resize((16, 16))) + np.random.default_rng(frame).integers(
                0, 4, (16, 16, 3)
            )
            put(
                tmp_path / f"data/{CLASSES[video % 2]}/{video}-{frame}.png",
                encoded(Image.fromarray(pixels.astype("u1"))),
            )
    run = tiny_run(data=str(tmp_path / "data"), budget="2 steps")
    train_here(tmp_path / "study", run)
    comparison = scaling.compare_families(tmp_path / "study")
    assert scaling.read_table(tmp_path / "study")["test/groups"].tolist() == [4]
    assert check_source(tmp_path / "data").duplicates == {"train/val": 0, "train/test": 0, "val/test": 0}
    assert "only 4 groups of related images (20 images)" in " ".join(comparison.warnings)


def test_overlap_of_the_users_own_splits_stands_beside_the_score(tmp_path):
    for group, member, label in members():
        split = ("train", "train", "val", "test")[member]
        picture = (
            marked(group, 0).point(lambda value: value + 9) if member == 3 and group < 5 else marked(group, member)
        )
        put(tmp_path / "data" / split / CLASSES[label] / f"patient{group}/{member}.png", encoded(picture))
    report = check_source(tmp_path / "data")
    assert (report.leaked_images, report.shared_group_images) == (5, 15)
    run = tiny_run(data=str(tmp_path / "data"), image_size=16, budget="2 steps")
    train_here(study := tmp_path / "study", run)
    card = model_card(
        scaling.load_trained(study / "runs" / run.id),
        {"label_names": CLASSES, "preprocessing": {"ranges": {}, "keep": 1}},
        False,
    )
    answers = scaling.compare_families(study), scaling.show_run(study, run.id), scaling.list_runs(study), card
    for text in map(str, answers):
        assert "5 of the 20 test images are copies of training images" in text
        assert "15 of the 20 test images share a group" in text
    assert "15 of the 20 test images share a group" in scaling.write_report(study, tmp_path / "report").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/video{g}/{m}.png",
        "patient{g}/{c}/{m}.png",
        "{c}/IMG{g}_png.rf.{m:032x}.png",
        "{c}/{g}-{m}.png",
        "{g}-{m}.png",
    ],
)
def test_without_signal_the_score_is_within_its_interval_of_chance(tmp_path, pattern):
    random, lines = np.random.default_rng(1), ["file,label,seq_id"]
    for group in range(60):
        # Frames that nothing names are near copies. The others share just a colour, so only their names tie them.
        look, noise = random.integers(0, 240, 3, np.uint8), 10
        if pattern == "{c}/{g}-{m}.png":
            look, noise = np.asarray(scene(group).resize((16, 16))), 3
        for member in range(12):
            path = pattern.format(c=CLASSES[group % 2], g=group, m=member)
            pixels = look + random.integers(0, noise, (16, 16, 3), np.uint8)
            put(tmp_path / "data" / path, encoded(Image.fromarray(pixels)))
            lines.append(f"{path},{CLASSES[group % 2]},{group}")
    if "{c}" not in pattern:
        put(tmp_path / "data/labels.csv", "\n".join(lines).encode())
    for seed in range(2):
        run = tiny_run(
            data=str(tmp_path / "data"), model="BiT-nano", budget="500 steps", augmentation="none", seed=seed
        )
        train_here(tmp_path / "study", run)
    (standing,) = scaling.compare_families(tmp_path / "study").ranking
    assert standing.low < 0.5 < standing.high
