"""Folders and label tables: each gives its right labels, checked against the pixels, or a way out that works."""

import io
import json
import re
import shutil
import tarfile
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, tiny_run
from layouts import IMAGES, LAYOUTS, NAMES, RELEASED, flat, labelled, table, tree, true_classes, write
from pictures import encoded, picture, put

from scaling import InputError, check_source, open_source


def labels_of(split):
    return split.labels(np.arange(len(split)))[:, 0].tolist()


def assert_right(source, counts):
    assert source.classes in (NAMES, ("0", "1", "2"))
    assert {name: len(split) for name, split in source.splits.items()} == counts
    for split in source.splits.values():
        assert labels_of(split) == true_classes(split)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_the_labels_of_its_pixels_and_so_does_its_zip(tmp_path, name):
    files, counts = LAYOUTS[name]
    source = open_source(write(tmp_path / name, files))
    assert_right(source, counts)
    assert open_source(shutil.make_archive(tmp_path / "all", "zip", tmp_path, name)).fingerprint == source.fingerprint


def test_the_manual_shows_the_lines_that_are_printed(tmp_path):
    layouts = RELEASED | {name: files for name, (files, _) in LAYOUTS.items()}
    shown = re.findall(r"^(([\w-]+): \d+ classes .*)$", (ROOT / "docs/data.md").read_text(), re.M)
    assert len(shown) >= 10
    for line, name in (pair for pair in shown if pair[1] in layouts):
        assert check_source(write(tmp_path / name, layouts[name])).reading == line


CLEAN = "\n".join(table("path,label,note", IMAGES, "{path},{name},fine")) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("/", "\\"),
        CLEAN.replace(",", " , ").replace("path , label", "PATH , Label"),
        "My labels,,\nExported,2026,\n\n" + CLEAN.replace("\n", "\n,,\n") + "Total,30,\n",
        CLEAN.replace("images/", "./images/").replace(",fine", ',"fine,\nthanks"'),
        CLEAN.replace("im03.jpg,ant", "im03.jpg,Ant.") + CLEAN,
        CLEAN.replace(",ant,", ",['ant'],"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    clean, saved = (write(tmp_path / str(at), IMAGES | {"l.csv": own.encode()}) for at, own in enumerate((CLEAN, text)))
    assert_right(open_source(saved), {"train": 30})
    assert open_source(saved).fingerprint == open_source(clean).fingerprint


def test_numbered_splits_are_read_as_the_user_says_and_a_slip_in_that_is_refused(tmp_path):
    lines = ["id,label,split", *(f"im{at:02},{at % 3},{(0, 0, 0, 1, 2)[at % 5]}" for at in range(30))]
    write(tmp_path, IMAGES | {"l.csv": lines})
    with pytest.raises(InputError, match=r"18 of '0'.*split_column=split:0=train,1=val,2=test"):
        open_source(tmp_path)
    assert_right(open_source(tmp_path, split_column="split:0=train,1=val,2=test"), {"train": 18, "val": 6, "test": 6})
    for option, message in (("split:0=train,3=test", "is never '3'"), ("spilt", "Did you mean 'split'")):
        with pytest.raises(InputError, match=message):
            open_source(tmp_path, split_column=option)


NUMBERED = {f"im{at:02}.jpg": at % 3 for at in range(30)}


@pytest.mark.parametrize(
    "content",
    [
        list(NUMBERED.items()),
        {name: [file for file, k in NUMBERED.items() if NAMES[k] == name] for name in NAMES},
        {
            "images": [{"id": at, "file_name": file} for at, file in enumerate(NUMBERED)],
            "annotations": [{"image_id": at, "category_id": k} for at, k in enumerate(NUMBERED.values())],
            "categories": [{"id": k, "name": name} for k, name in enumerate(NAMES)],
        },
    ],
    ids=["pairs", "a list for each class", "coco"],
)
def test_labels_in_json_beside_broken_notes(tmp_path, content):
    files = IMAGES | {"annotations.json": json.dumps(content).encode(), "notes.json": b"{oops"}
    assert_right(open_source(write(tmp_path, files)), {"train": 30})


TWO = tree("color/") | tree("grey/")


@pytest.mark.parametrize(
    ("files", "message", "options", "count"),
    [
        (
            labelled("l.csv", "id,side,kind", IMAGES, "{id},s{odd},{name}"),
            r"side \(s0.*or kind",
            {"label_column": "kind"},
            30,
        ),
        (labelled("l.csv", "id,class,label", IMAGES, "{id},{k},{odd}"), "label_column=", {"label_column": "Class"}, 30),
        (labelled("l.txt", "", IMAGES, "{id} {odd} {k}"), "label_column=", {"label_column": "3"}, 30),
        (
            labelled("l.csv", "id,label,split", IMAGES, "{id},{k},{odd}"),
            "line 2: split is '0'",
            {"split_column": "none"},
            30,
        ),
        (labelled("l.csv", "id,label,site", IMAGES, "{id},{k},{odd}"), "too few to hold", {"group_column": "none"}, 30),
        (
            labelled("a.csv", "id,label", IMAGES, "{id},{k}") | labelled("b.csv", "id,label", IMAGES, "{id},{odd}"),
            "a.csv and b.csv give",
            {"label_file": "a.*"},
            30,
        ),
        (
            tree() | {"odd.csv": ["file,label", "ant1.png,x", "ant2.png,y"]},
            "only 2 of the 30",
            {"label_file": "none"},
            30,
        ),
        (TWO, "could be color and grey, or ant, bee and cat", {"class_depth": 2}, 60),
    ],
)
def test_two_readings_are_named_with_an_option_that_settles_them(tmp_path, files, message, options, count):
    with pytest.raises(InputError, match=message) as caught:
        open_source(write(tmp_path, files))
    assert next(iter(options)) in str(caught.value)
    source = open_source(tmp_path, **options)
    assert_right(source, {"train": count})
    assert tiny_run(data=str(tmp_path), patch_size=4, **options).data_fingerprint == source.fingerprint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (IMAGES, "no class folders, and have no table"),
        (IMAGES | {"l.csv": ["id,label", "x1,a"]}, r"no table \(l.csv\) names any"),
        (IMAGES | {"l.csv": "id,label\nim00,café".encode("cp1252")}, "l.csv: it is not UTF-8"),
        ({"data_batch_1": b"cos\nsystem\n."}, "nothing is ever unpickled. Use `data: cifar10`"),
        ({"a/1.dcm": b"", "a/2.dcm": b""}, "2 .dcm files, and no images"),
        (tree("one/train/") | tree("one/test/") | tree("two/train/") | tree("two/test/"), "one/ is a whole data set"),
        (tree("train/") | tree("test/", names=("Ant",)), "'Ant' is not among .* Did you mean 'ant'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_source(write(tmp_path, files))


def test_labels_are_split_at_spaces_only_where_the_table_shows_it(tmp_path):
    def classes(*labels, **options):
        lines = ["id,labels", *(f"im{at:02},{labels[at % len(labels)]}" for at in range(30))]
        return open_source(write(tmp_path, IMAGES | {"l.csv": lines}), **options).classes

    assert classes("ant", "bee", "ant bee") == ("ant", "bee")
    assert classes("polar bear", "bear", "hot dog") == ("bear", "hot dog", "polar bear")
    mixed = ("a b", "a c", "b c", "a b c", "c d")
    with pytest.raises(InputError, match="one class or several"):
        classes(*mixed)
    assert classes(*mixed, label_separator="space") == tuple("abcd")


def test_unicode_forms_are_one_name(tmp_path):
    names = ("ant", "bee", "café")
    apple = tuple(unicodedata.normalize("NFD", name) for name in names)
    assert open_source(write(tmp_path / "a", tree("train/", names=apple) | tree("test/", names=names))).classes == names
    files = flat("", stem=apple[2]) | {"l.csv": table("id,label", flat("", stem=names[2]), "{file},{k}")}
    assert_right(open_source(write(tmp_path / "b", files)), {"train": 30})


def test_a_class_may_be_called_mask_and_our_own_output_is_none(tmp_path):
    files = {f"{name}/{at}.png": 0 for name in ("mask", "no_mask") for at in range(5)}
    assert open_source(write(tmp_path, files | {"out/study.json": b"{}", "out/a.png": 1})).classes == (
        "mask",
        "no_mask",
    )


def test_every_file_that_is_left_out_is_counted_by_kind(tmp_path):
    files = tree() | {"ant/a.dcm": b"", "bee/b.dcm": b"", "README.md": b"", "cover.png": 0, "cat/broken.png": b"x"}
    report = check_source(write(tmp_path, files))
    assert report.left_out == {".dcm files": 2, ".md files": 1, "images without a label": 1}
    assert report.reading.endswith("left out 2 .dcm files, 1 .md file, 1 image without a label and 1 unreadable image.")


def test_an_image_under_two_classes_is_reported(tmp_path):
    write(tmp_path, tree())
    shutil.copy(tmp_path / "ant/ant1.png", tmp_path / "cat")
    shutil.copy(tmp_path / "bee/bee1.png", tmp_path / "bee/again.png")
    report = check_source(tmp_path)
    assert (report.under_two_classes, "such as ant and cat" in report.notes[0]) == (1, True)


@pytest.mark.parametrize("label_file", ["pseudo_labels.csv", "../labels.csv"])
def test_an_edit_of_a_named_table_is_noticed_wherever_it_lies(tmp_path, label_file):
    folder = write(tmp_path / "data", IMAGES)
    images = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    (folder / label_file).touch()
    for classes in (("ant", "bee"), ("apple", "berry")):
        rows = [f"{image},{classes[number % 2]}\n" for number, image in enumerate(images)]
        (folder / label_file).write_text("".join(["path,label\n", *rows]))
        assert open_source(folder, label_file=label_file).classes == classes


def test_an_edit_of_the_class_names_beside_a_named_table_is_noticed(tmp_path):
    folder = write(tmp_path / "data", IMAGES)
    images = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    rows = [f"{image},{number % 2}\n" for number, image in enumerate(images)]
    (tmp_path / "labels.csv").write_text("".join(["path,label\n", *rows]))
    for classes in (("ant", "bee"), ("apple", "berry")):
        (tmp_path / "classes.txt").write_text("\n".join(classes))
        assert open_source(folder, label_file="../labels.csv").classes == classes


def test_a_missing_label_leaves_its_image_out_of_parquet_and_tar_files_alike(tmp_path):
    labels = [None, *[0, 1] * 20]
    images = [encoded(picture(label or 0, seed)) for seed, label in enumerate(labels)]
    numbers = pa.array([float("nan"), *labels[1:]])
    pq.write_table(pa.table({"image": images, "label": numbers}), tmp_path / "data.parquet")
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        for number, (label, image) in enumerate(zip(labels, images, strict=True)):
            for suffix, content in (("json", json.dumps({"label": label}).encode()), ("png", image)):
                info = tarfile.TarInfo(f"{number}.{suffix}")
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    for name in ("data.parquet", "data.tar"):
        source = open_source(tmp_path / name)
        assert len(source.train) + len(source.val) + len(source.test) == 40


def test_a_class_called_train_with_clips_in_it_is_not_silently_taken_for_the_split(tmp_path):
    for label, name in enumerate(("bus", "car", "train")):
        for number in range(40):
            put(tmp_path / name / f"{name}-clip{number % 10}" / f"{number}.png", encoded(picture(label, number)))
    with pytest.raises(InputError, match=r"could be the training split, or a class beside bus and car.*class_depth"):
        open_source(tmp_path)
    assert open_source(tmp_path, class_depth=1).classes == ("bus", "car", "train")
