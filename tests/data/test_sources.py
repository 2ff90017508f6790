"""Users' data in each of its layouts."""

import io
import json
import os
import tarfile
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import torch
from helpers import command, outcome, tiny_run, train_here
from pictures import CLASSES, encoded, picture, pixels_of, put, write_folders, write_list, write_parquet, write_tars
from PIL import Image

from scaling import InputError, ScalingWarning, check_source, open_source, pack_source
from scaling.data import builtin
from scaling.data.store import index


def labels_of(split):
    return split.labels(np.arange(len(split))).tolist()


def test_every_layout_gives_the_same_images_labels_and_training(tmp_path):
    writers = (write_folders, write_list, write_parquet, write_tars, partial(write_tars, suffix=".tar.gz"))
    paths = [write(tmp_path / str(number)) for number, write in enumerate(writers)]
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    sources = [open_source(path) for path in paths]
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    sources.append(pack_source(paths[0], tmp_path / "pack"))
    for source in sources:
        assert (source.classes, source.image_size) == (CLASSES, 16)
        assert labels_of(source.splits["train"]) == [[label] for label in range(3) for _ in range(10)]
        assert torch.equal(pixels_of(source.train), pixels_of(sources[0].train))
        assert torch.equal(pixels_of(source.test), pixels_of(sources[0].test))
    runs = [tiny_run(data=str(path)) for path in (paths[3], tmp_path / "pack")]
    for run in runs:
        train_here(tmp_path / "study", run, loader_workers=1)
    assert outcome(tmp_path / "study", runs[0]) == outcome(tmp_path / "study", runs[1])
    assert outcome(tmp_path / "study", runs[0])[0][0]["test/accuracy"] == 1


def test_a_run_id_follows_the_content_and_not_the_path_or_the_order_on_disk(tmp_path, monkeypatch):
    first = tiny_run(data=str(write_folders(tmp_path / "here"))).id
    scan = os.scandir

    class Backwards(list):
        def __enter__(self):
            return iter(self)

        def __exit__(self, *error):
            pass

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda folder: Backwards(reversed(list(scan(folder)))))
        assert tiny_run(data=str(write_folders(tmp_path / "there"))).id == first
    put(tmp_path / "here/train/ant/00.png", encoded(picture(1, 99)))
    assert tiny_run(data=str(tmp_path / "here")).id != first


def test_images_are_read_once(tmp_path, monkeypatch):
    first = open_source(write_folders(tmp_path))
    monkeypatch.setattr(index, "write_listing", None)
    assert open_source(tmp_path).fingerprint == first.fingerprint


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(HALVES.rotate(90, expand=True), "JPEG", exif=exif, quality=98, subsampling=0)


HALVES = Image.fromarray(np.repeat(np.array([[[40] * 3, [200] * 3]], np.uint8), 16, axis=1).repeat(32, axis=0))
CLEAR = Image.fromarray(np.dstack([np.asarray(HALVES), np.full((32, 32), 255, np.uint8)]))


@pytest.mark.parametrize(
    "content",
    [
        encoded(HALVES.convert("CMYK"), "JPEG"),
        encoded(HALVES.convert("L"), "JPEG"),
        encoded(HALVES.quantize(2), "GIF"),
        encoded(CLEAR),
        encoded(HALVES.convert("LA")),
        encoded(Image.fromarray(np.asarray(HALVES)[..., 0].astype(np.uint16) * 257)),
        encoded(HALVES.resize((640, 640), Image.Resampling.NEAREST), "JPEG"),
        encoded(HALVES, "WEBP", lossless=True),
        turned(),
    ],
    ids=["cmyk", "grey", "palette", "alpha", "grey-alpha", "16-bit", "large", "webp", "exif"],
)
def test_any_kind_of_file_named_jpeg_gives_the_picture_in_rgb(tmp_path, content):
    put(tmp_path / "data/a/1.JPEG", content)
    for source in (open_source(tmp_path / "data"), pack_source(tmp_path / "data", tmp_path / "pack", 224)):
        (image,) = pixels_of(source.splits["train"], 32).float()
        assert image[:, :, [3, 28]].mean(dim=1).flatten().tolist() == pytest.approx([40, 200] * 3, abs=4)


def test_transparent_pixels_are_white_whatever_they_hide(tmp_path):
    put(tmp_path / "a/1.png", encoded(Image.new("RGBA", (8, 8), (9, 9, 9, 0))))
    assert pixels_of(open_source(tmp_path).splits["train"]).unique().tolist() == [255]


def test_litter_is_ignored_and_bad_files_are_named_before_training(tmp_path):
    write_folders(tmp_path)
    for litter in (
        "train/ant/._00.png",
        "train/.DS_Store",
        "train/.cache/x.png",
        "train/__MACOSX/x.png",
        "train/ant/a.txt",
    ):
        put(tmp_path / litter, b"litter")
    (tmp_path / "train/empty").mkdir()
    (tmp_path / "train/ant/loop").symlink_to(tmp_path / "train")
    put(tmp_path / "train/ant/cut.jpg", encoded(picture(0, 0, 200), "JPEG")[:3000])
    put(tmp_path / "train/bee/empty.png", b"")
    put(tmp_path / "train/bee/huge.png", encoded(Image.new("1", (9000, 9000))))
    put(tmp_path / "train/cat/program.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    report = check_source(tmp_path)
    assert (report.classes, report.splits["train"]) == (list(CLASSES), 30)
    assert [name[10:] for name in report.bad_files] == ["cut.jpg", "empty.png", "huge.png", "program.jpg"]
    with pytest.warns(ScalingWarning, match=r"cut\.jpg.*huge\.png \(it has more than the limit of 80,000,000 pixels"):
        tiny_run(data=str(tmp_path))


def test_validation_classes_take_their_training_numbers_and_an_unknown_one_is_an_error(tmp_path):
    write_folders(tmp_path, splits={"train": 10})
    for name in ("bee", "cat"):
        put(tmp_path / f"Validation/{name}/1.png", encoded(picture(0, 0)))
    source = open_source(tmp_path)
    assert labels_of(source.test) == [[1], [2]]
    assert (len(source.train), len(source.val)) == (27, 3)
    put(tmp_path / "Validation/dog/1.png", encoded(picture(0, 0)))
    with pytest.raises(InputError, match="'dog' is not among the 3 training classes"):
        open_source(tmp_path)


def test_a_single_folder_is_cut_in_three_and_numbers_sort_as_numbers(tmp_path):
    for label in range(11):
        for number in range(2):
            put(tmp_path / f"{label}/deep/{number}.png", encoded(picture(0, 2 * label + number)))
    report = check_source(tmp_path)
    assert report.classes == [str(label) for label in range(11)]
    assert report.used == {"train": 18, "val": 2, "test": 2}
    assert set(report.duplicates.values()) == {0}


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "train"):
        put(tmp_path / f"{name}/1.png", encoded(picture(0, 0)))
    assert open_source(tmp_path).classes == ("bus", "train")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("LOC_val_solution.csv", "ImageId,PredictionString\nv2,ant 1 2 3 4 ant 5 6 7 8\nv1,cat 1 2 3 4\n"),
        ("imagenet_2012_validation_synset_labels.txt", "cat\r\nant\r\n"),
        ("val_labels.csv", "label,note,filename\ncat,,v1.JPEG\nant,x,v2.JPEG\n"),
        ("val/val_annotations.txt", "v1.JPEG\tcat\t0\t0\nv2.JPEG\tant\t0\t0\n"),
        ("val_labels.csv", '\ufeffFile;Class\n\n"v1.JPEG";"cat"\nv2.JPEG;ant\n'),
        ("ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt", "1\n3\n"),
    ],
)
def test_a_flat_validation_folder_takes_its_labels_from_a_file(tmp_path, name, text):
    write_folders(tmp_path, splits={"train": 4})
    for image in ("val/v1.JPEG", "val/v2.JPEG", "test/unlabelled.JPEG"):
        put(tmp_path / image, encoded(picture(0, 0)))
    with pytest.raises(InputError, match="flat folder, with no class folders and no label file"):
        open_source(tmp_path)
    put(tmp_path / name, text.encode())
    if "devkit" in name:
        with pytest.raises(InputError, match=r"meta\.mat"):
            open_source(tmp_path)
        synsets = np.array([(1, "cat"), (2, "bee"), (3, "ant")], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat((tmp_path / name).with_name("meta.mat"), {"synsets": synsets})
    source = open_source(tmp_path)
    assert labels_of(source.test) == [[2], [0]]
    assert "never scored" in source.notes[0]


@pytest.mark.parametrize(("image", "label"), [("image", "label"), ("img", "fine_label")])
def test_parquet_columns_by_either_name_and_an_unlabelled_split_is_never_scored(tmp_path, image, label):
    for split, labels in (("train", [0, 1, -1, 4] * 5), ("validation", [1, 0]), ("test", [-1, -1])):
        content = [{"bytes": encoded(picture(0, 0)), "path": "x.png"}] * len(labels)
        pq.write_table(
            pa.table({image: content, "coarse_label": [9] * len(labels), label: labels}),
            tmp_path / f"{split}-0.parquet",
        )
    source = open_source(tmp_path)
    assert (len(source.classes), len(source.splits["train"]), labels_of(source.test)) == (5, 15, [[1], [0]])
    assert len(source.notes) == 2


@pytest.mark.parametrize(
    "text",
    [
        "a b.png 0 2\nc.png 1\n",
        "\ufeffMy list\r\npath;labels\r\n\r\na b.png;0,2\r\nc.png;1;\r\n",
        'path,label\n"a b.png","x;z"\nc.png,y\n',
        'Width,Label,File name,Note\n640,"x, big|z",a b.png,seen\n480,y,c.png,\n',
    ],
)
def test_list_files_with_several_labels(tmp_path, text):
    for name in ("a b.png", "c.png"):
        put(tmp_path / name, encoded(picture(0, 0)))
    put(tmp_path / "train.txt", text.encode())
    assert labels_of(open_source(tmp_path).splits["train"]) == [[0, 2], [1, -1]]


def test_several_labels_train_and_any_of_them_counts_as_right(tmp_path):
    write_folders(tmp_path / "data")
    lines = [
        f"{path.relative_to(tmp_path)} {CLASSES.index(path.parent.name)} 3" for path in sorted(tmp_path.rglob("*.png"))
    ]
    put(tmp_path / "all.txt", "\n".join(lines).encode())
    run = tiny_run(data=str(tmp_path / "all.txt"), loss="sigmoid")
    train_here(tmp_path / "study", run)
    assert outcome(tmp_path / "study", run)[0][0]["test/accuracy"] == 1


def tar_of(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.type, info.linkname = len(content), tarfile.SYMTYPE if not content else tarfile.REGTYPE, "x"
            archive.addfile(info, io.BytesIO(content))


def test_a_path_in_a_tar_is_only_a_name(tmp_path):
    image, outside = encoded(picture(0, 0)), tmp_path / "outside"
    members = {"../escaped.png": image, "../escaped.cls": b"0", f"{outside}.png": image}
    tar_of(
        tmp_path / "data/train.tar", members | {f"{outside}.json": b'{"label": 1}', "link.png": b"", "link.cls": b"1"}
    )
    assert labels_of(pack_source(tmp_path / "data", tmp_path / "pack").splits["train"]) == [[0], [1]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "pack"]


@pytest.mark.parametrize("length", [700, 2048, 2100])
def test_a_tar_that_was_cut_short_is_refused_by_name(tmp_path, length):
    shard = next(write_tars(tmp_path).glob("train*"))
    shard.write_bytes(shard.read_bytes()[:length])
    with pytest.raises(InputError, match=f"{shard.name} is not a whole tar"):
        open_source(tmp_path)


def test_shards_of_five_and_three_on_two_ranks_score_eight_images_once_each(tmp_path):
    write_tars(tmp_path / "data", splits={"train": 10})
    for shard, labels in enumerate(([0, 1, 2, 0, 1], [2, 0, 1])):
        members = {}
        for number, label in enumerate(labels):
            # The first image of the first shard, which padding would repeat, is the only wrong one.
            looks = 1 if (shard, number) == (0, 0) else label
            members |= {f"{number}.png": encoded(picture(looks, 50 + number)), f"{number}.cls": b"%d" % label}
        tar_of(tmp_path / f"data/test-{shard}.tar", members)
    run = tiny_run(data=str(tmp_path / "data"), batch_size=6, budget="40 steps")
    (tmp_path / "run.json").write_text(run.config.model_dump_json())
    command("train", "--out", tmp_path / "study", "--params", tmp_path / "run.json", "--devices", 2, "--micro-batch", 2)
    assert outcome(tmp_path / "study", run)[0][0]["test/accuracy"] == 7 / 8


def test_check_counts_imbalance_and_duplicates_and_draws_a_sheet(tmp_path):
    data = write_folders(tmp_path / "data", splits={"train": 4, "val": 1, "test": 2})
    for number in range(4):
        put(data / f"train/ant/more{number}.png", encoded(picture(0, 900 + number)))
    put(data / "test/cat/leak.png", (data / "train/cat/00.png").read_bytes())
    report = json.loads(command("data", "check", data, "--json", "--sheet", tmp_path / "sheet.png").stdout)
    assert (report["splits"], report["class_counts"]) == ({"train": 16, "val": 3, "test": 7}, [8, 4, 4])
    assert (report["imbalance"], report["duplicates"]) == (2, {"train/val": 0, "train/test": 1, "val/test": 0})
    assert Image.open(tmp_path / "sheet.png").getpixel((200, 50))[0] > 150


@pytest.mark.skipif(not builtin.DEBIAN_FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_embedded_images_are_the_first_of_each_class_of_the_full_set():
    full, small = (open_source(name).splits["train"] for name in ("fashion-mnist", "fashion-mnist-small"))
    assert len(full) == 60_000
    assert np.array_equal(full.pixels[full.classes == 4][:1000], small.pixels[small.classes == 4])


@pytest.mark.slow
def test_cifar10_parquet_trains_as_it_is(outside_data, tmp_path):
    run = tiny_run(data=str(outside_data / "cifar10-jpeg"), budget="200 steps", batch_size=64, eval_every=200)
    train_here(tmp_path, run)
    assert (run.subset_size, run.architecture.image_size) == (45_000, 32)
    assert outcome(tmp_path, run)[0][0]["test/accuracy"] > 0.25


def test_a_folder_with_a_built_in_name_is_not_passed_over_in_silence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "digits")
    with pytest.warns(ScalingWarning, match=r"write \./digits"):
        assert len(open_source("digits").classes) == 10
    assert tiny_run(data="./digits").architecture.classes == 3


def test_class_names_that_look_alike_are_pointed_out(tmp_path):
    for name in ("cat", "CAT."):
        put(tmp_path / f"{name}/1.png", encoded(picture(0, 0)))
    assert "'CAT.' and 'cat' are kept apart" in open_source(tmp_path).notes[0]
