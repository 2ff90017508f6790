"""The same small generated pictures, written in each layout that users have."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from scaling.data.transforms.framing import Framing

CLASSES = ("ant", "bee", "cat")
SPLITS = {"train": 10, "test": 3}


def picture(label, seed, size=16):
    """Noise, bright in the channel that is the label."""
    pixels = np.random.default_rng([label, seed]).integers(0, 90, (size, size, 3), np.uint8)
    pixels[..., label] += 160
    return Image.fromarray(pixels)


def encoded(image, kind="PNG", **options):
    written = io.BytesIO()
    image.save(written, kind, **options)
    return written.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def pixels_of(split, size=16):
    return split.render(split.load(np.arange(len(split)), Framing(size)), Framing(size))


def samples(splits):
    for place, (split, count) in enumerate(splits.items()):
        rows = [(label, number) for label in range(3) for number in range(count)]
        yield (
            split,
            [(f"{CLASSES[label]}/{n:02}", label, encoded(picture(label, 100 * place + n))) for label, n in rows],
        )


def write_folders(root, splits=SPLITS):
    for split, rows in samples(splits):
        for name, _, content in rows:
            put(root / split / f"{name}.png", content)
    return root


def write_list(root, splits=SPLITS):
    write_folders(root / "images", splits)
    for split, rows in samples(splits):
        (root / f"{split}.txt").write_text("".join(f"images/{split}/{name}.png {label}\n" for name, label, _ in rows))
    (root / "classes.txt").write_text("\n".join(CLASSES))
    return root


def write_imagenet(root):
    """Kaggle's layout: a folder for each synset, and a flat val/ with its labels in a table."""
    synsets, solution = ("n01440764", "n01443537", "n01484850"), ["ImageId,PredictionString"]
    for label, synset in enumerate(synsets):
        for number in range(12):
            put(root / f"train/{synset}/{synset}_{number}.JPEG", encoded(picture(label, number, 40), "JPEG"))
        for number in range(100, 103):
            name = f"ILSVRC2012_val_{10 * number + label:08}"
            put(root / f"val/{name}.JPEG", encoded(picture(label, number, 40), "JPEG"))
            solution.append(f"{name},{synset} 1 2 30 40")
    (root / "LOC_val_solution.csv").write_text("\n".join(solution))
    return root


def write_tars(root, splits=SPLITS, suffix=".tar"):
    put(root / "classes.txt", "\n".join(CLASSES).encode())
    for split, rows in samples(splits):
        for shard, start in enumerate(range(0, len(rows), 13)):
            with tarfile.open(root / f"{split}-{shard:03}{suffix}", "w" if suffix == ".tar" else "w:gz") as archive:
                for name, label, image in rows[start : start + 13]:
                    for member, content in ((f"{name}.cls", b"%d" % label), (f"{name}.png", image)):
                        info = tarfile.TarInfo(member)
                        info.size = len(content)
                        archive.addfile(info, io.BytesIO(content))
    return root


def write_parquet(root, splits=SPLITS):
    root.mkdir(parents=True)
    features = {"huggingface": json.dumps({"info": {"features": {"label": {"names": CLASSES}}}})}
    for split, rows in samples(splits):
        columns = {"image": [{"bytes": row[2], "path": row[0]} for row in rows], "label": [row[1] for row in rows]}
        pq.write_table(pa.table(columns, metadata=features), root / f"{split}-00000-of-00001.parquet")
    return root
