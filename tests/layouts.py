"""Small data sets in the layouts that people have. An image of class k has the grey 40 + 50 k, to check labels by.

Each is a dict of files: an image's class, a table's lines, or bytes.
"""

import zlib

import numpy as np

NAMES = ("ant", "bee", "cat")


def grey(label, path=""):
    """A PPM file, whose bytes no library's version changes. One row differs from path to path."""
    own = zlib.crc32(str(path).encode()).to_bytes(4, "little") * 2
    return b"P5 8 8 255\n" + bytes([40 + 50 * label] * 56) + own


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(f"{line}\n" for line in content).encode()
        (root / name).write_bytes(grey(content, name) if isinstance(content, int) else content)
    return root


def true_classes(split):
    from scaling.data.transforms.framing import Framing

    pixels = split.render(split.load(np.arange(len(split)), Framing(8)), Framing(8))
    return ((pixels[:, 0, 2, 2].float() - 40) / 50).round().int().tolist()


def tree(prefix="", each=10, names=NAMES, inner=""):
    return {f"{prefix}{name}/{inner}{name}{at}.png": k for k, name in enumerate(names) for at in range(each)}


def flat(prefix, count=30, stem="im"):
    return {f"{prefix}{stem}{at:02}.jpg": at % 3 for at in range(count)}


def table(header, images, row):
    """`row` is a format of path, file, id, k, name, hot and n, the row's number."""
    lines = [header] * bool(header)
    for n, (path, k) in enumerate(images.items()):
        file, hot = path.rpartition("/")[2], ",".join(str(int(k == j)) for j in range(3))
        cells = {"path": path, "file": file, "id": file.rpartition(".")[0], "k": k, "name": NAMES[k], "hot": hot}
        lines.append(row.format(**cells, n=n, third=n // 3, odd=n % 2, split="test" if n % 5 == 4 else "train"))
    return lines


def labelled(name, header, images, row):
    return images | {name: table(header, images, row)}


IMAGES, TRAIN, TEST = flat("images/"), flat("train/"), flat("test/", 9)
# 801ef3c read these rightly.
RELEASED = {
    "photos": tree(),
    "splits": tree("train/") | tree("val/", 2) | tree("test/", 3),
    "deeper": tree(inner="2024/") | tree(each=2) | tree(each=1, inner="z/"),
    "many-classes": {f"{k}/{at}.png": k % 3 for k in range(300) for at in range(2)},
    "flat-val": tree("train/") | labelled("val_labels.csv", "file,class", flat("val/", 9), "{file},{name}"),
    "lists": labelled("train.txt", "", IMAGES, "{path} {k}") | labelled("test.txt", "", flat("t/", 9), "{path} {k}"),
    "named-list": labelled("train.csv", "id,label,path", dict(reversed(IMAGES.items())), "{n},{name},{path}"),
    "long-list": labelled("train.txt", "# made today", flat("images/", 4200), "{path} {k}"),
    "from-one": IMAGES | {"train.txt": [f"{path} {k + 1}" for path, k in IMAGES.items()]},
    "caffe": tree("train/") | tree("val/", 2) | {"train.txt": table("", tree(), "{path} {k}")},
    "repeated-in-a-table": labelled("all.csv", "path,label", tree("train/") | tree("test/", 3), "{path},{k}"),
}
# Each has the classes ant, bee and cat, or 0, 1 and 2, with so many images in each of its splits.
LAYOUTS = {
    "unzipped": (
        tree("archive/data/seg_train/seg_train/") | tree("archive/data/seg_test/", 3),
        {"train": 30, "test": 9},
    ),
    "splits-in-classes": (tree(inner="Training/") | tree(each=3, inner="Testing/"), {"train": 30, "test": 9}),
    "batches": (tree("part_1/", 4) | tree("part_2/", 6), {"train": 30}),
    "with-masks": (tree(inner="images/") | dict.fromkeys(tree(inner="masks/"), 4), {"train": 30}),
    "masks-beside": (tree() | {path.replace(".png", "_mask.png"): 4 for path in tree()}, {"train": 30}),
    "only-test-apart": (tree() | tree("test/", 3), {"train": 30, "test": 9}),
    "kaggle": (
        labelled("train.csv", "id,diagnosis", flat("train_images/"), "{id},{k}")
        | labelled("sample_submission.csv", "id,diagnosis", flat("test_images/", 9, "t"), "{id},0"),
        {"train": 30},
    ),
    "same-names": (
        labelled("Training_set.csv", "filename,label", TRAIN, "{file},{name}") | dict.fromkeys(TEST, 4),
        {"train": 30},
    ),
    "roboflow": (
        labelled("train/_classes.csv", "filename,ant,bee,cat", TRAIN, "{file},{hot}")
        | labelled("test/_classes.csv", "filename,ant,bee,cat", TEST, "{file},{hot}"),
        {"train": 30, "test": 9},
    ),
    "imagefolder": (
        labelled("train/metadata.jsonl", "", TRAIN, '{{"file_name": "{file}", "label": "{name}"}}')
        | labelled("test/metadata.jsonl", "", TEST, '{{"file_name": "{file}", "label": "{name}"}}'),
        {"train": 30, "test": 9},
    ),
    "own-split": (
        labelled("labels.csv", "path,label,split", IMAGES, "{path},{name},{split}"),
        {"train": 24, "test": 6},
    ),
    "flagged": (labelled("a.tsv", "name\tclass\tis_valid", IMAGES, "{id}\t{k}\t{odd}"), {"train": 15, "val": 15}),
    "columns-of-spaces": (labelled("all.txt", "", IMAGES, "{path} {name} {split}"), {"train": 24, "test": 6}),
    "headless-one-hot": (labelled("train.csv", "", IMAGES, "{file},{hot}"), {"train": 30}),
    "other-machine": (labelled("l.csv", "x,Image Path,target", IMAGES, "{n},/mnt/in/{path},{k}"), {"train": 30}),
    "over-folders": (
        labelled("labels.csv", "image,species", flat("monday/", 15) | flat("tuesday/", 15, "b"), "{file},{name}"),
        {"train": 30},
    ),
    "split-lists": (
        tree("Images/")
        | {"meta/train.txt": [f"{name}/{name}{at}" for name in NAMES for at in range(7)]}
        | {"meta/test.txt": [f"{name}/{name}{at}" for name in NAMES for at in (7, 8)]},
        {"train": 21, "test": 6},
    ),
    "patients": (
        labelled("meta.csv", "image_id,patient_id,age,dx", IMAGES, "{id},p{third},5{odd},{name}"),
        {"train": 30},
    ),
    "a-folder-each": (
        {f"p{n}/{at}.png": n % 3 for n in range(15) for at in range(2)}
        | {"labels.csv": ["patient,label", *(f"p{n},{NAMES[n % 3]}" for n in range(15))]},
        {"train": 30},
    ),
}
