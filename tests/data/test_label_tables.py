"""Label tables from labelling tools and hospitals: JSON cells, predictions, -1 and stray lines."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scaling import InputError
from scaling.data.options import DataOptions
from scaling.data.readers.file_tree import FileTree
from scaling.data.readers.image_files import image_listing

BIRDS = ["crow", "gull", "wren"]
FILES = [f"p{number}.png" for number in range(12)]
TRUTH = {name: {BIRDS[number % 3]} for number, name in enumerate(FILES)}


@pytest.fixture
def read(tmp_path):
    def read(table, name="labels.csv", files=FILES, encoding="utf-8", **options):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.zeros((4, 4), np.uint8)).save(tmp_path / file)
        text = table if isinstance(table, str) else pd.DataFrame(table).to_csv(index=False)
        (tmp_path / name).write_text(text, encoding)
        listing = image_listing(FileTree(tmp_path), DataOptions(**options))
        samples = [sample for parts in listing.parts.values() for part in parts for sample in part()]
        labels = {
            sample.file: {listing.classes[label] for label in sample.labels} for sample in samples if sample.labels
        }
        return labels, " ".join(listing.notes)

    return read


def truth(**more):
    return pd.DataFrame({"image": FILES, "label": BIRDS * 4}).assign(**more)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_and_class_names_keep_their_accents(read, tmp_path, encoding):
    names = ["Krähe", "Möwe", "Zaunkönig"]
    expected = {file: {names[number % 3]} for number, file in enumerate(FILES)}
    assert read(truth(label=names * 4), encoding=encoding)[0] == expected
    (tmp_path / "classes.txt").write_text("\n".join(names), encoding)
    assert read(truth(label=[0, 1, 2] * 4), encoding=encoding)[0] == expected


@pytest.mark.parametrize("line", ["```", "12 rows", "7,"])
def test_a_short_line_is_skipped(read, line):
    assert read(truth().reset_index().to_csv(index=False) + line + "\n")[0] == TRUTH


@pytest.mark.parametrize(
    "cell",
    [
        '{"choices": ["crow", "wren"]}',
        "{'labels': ['crow', 'wren']}",
        '{"crow": true, "gull": false, "wren": true}',
        '[{"taxonomy": [["bird", "crow"], ["bird", "wren"]]}]',
        '[{"x": 1.5, "rectanglelabels": ["crow"]}, {"x": 7, "rectanglelabels": ["wren"]}]',
    ],
)
def test_a_json_cell_gives_its_labels(read, cell):
    table = truth(annotator=[1, 2] * 6).rename(columns={"label": "choice"})
    table.loc[0, "choice"] = cell
    assert read(table)[0] == TRUTH | {"p0.png": {"crow", "wren"}}


def test_label_studios_short_json_gives_its_labels(read):
    records = truth().to_dict("records")
    records[0]["label"] = {"choices": ["crow", "wren"]}
    assert read(json.dumps(records), "labels.json")[0] == TRUTH | {"p0.png": {"crow", "wren"}}


def test_json_that_shows_no_label_is_refused(read):
    with pytest.raises(InputError, match="which part of it is the label"):
        read(truth(label=['{"bird": "crow", "sky": "blue"}', "gull"] * 6))


def test_a_vector_of_zeros_and_ones_gives_the_places_of_its_ones(read):
    labels, _ = read(truth(label=["[1, 0, 0]", "[0, 1, 0]", "[0, 0, 1]"] * 4))
    assert labels == {name: {str(number % 3)} for number, name in enumerate(FILES)}


@pytest.mark.parametrize(
    ("column", "true", "guessed"),
    [("kind", "GT", "resnet50"), ("by", "anna", "model-2"), ("is_prediction", False, True), ("score", None, 0.7)],
)
def test_a_models_rows_are_not_true_labels(read, column, true, guessed):
    labels, notes = read(pd.concat([truth(label="gull", **{column: guessed}), truth(**{column: true})]))
    assert labels == TRUTH
    assert re.search(f"only the rows whose {column} is .* the other 12", notes)


def test_a_file_of_predictions_is_no_table_of_labels(read, tmp_path):
    truth(label="gull").to_csv(tmp_path / "test_predictions.csv", index=False)
    assert read(truth())[0] == TRUTH


def test_annotators_who_disagree_are_asked_about_and_the_way_out_works(read):
    table = pd.concat([truth(annotator="anna"), truth(annotator="ben", label="gull")])
    with pytest.raises(InputError, match=r"8 images different labels.*label:annotator=anna"):
        read(table)
    assert read(table, label_column="label:annotator=anna")[0] == TRUTH
    assert read(table, label_column="label:annotator=anna,ben")[0]["p0.png"] == {"crow", "gull"}


def test_rows_of_one_source_still_add_up(read):
    table = pd.concat([truth(source="a", cut=0), truth(source="a", cut=1, label="gull")])
    assert read(table)[0]["p0.png"] == {"crow", "gull"}


def test_uncertain_findings_count_as_no_and_an_age_is_no_class(read):
    files = [f"train/patient{number}/a.png" for number in range(12)]
    findings = {"crow": [1.0, -1.0, None] * 4, "gull": [0.0, 1.0, -1.0] * 4, "wren": [None, 0.0, 1.0] * 4}
    labels, notes = read({"Path": files, "Age": range(40, 52), "AP/PA": ["AP", "PA"] * 6} | findings, files=files)
    assert [labels[name] for name in files] == list(TRUTH.values())
    assert "8 cells of labels.csv are -1" in notes


def test_minus_one_is_a_class_beside_one_and_else_no_label(read):
    assert read(truth(label=[-1, 1] * 6))[0] == dict(zip(FILES, [{"-1"}, {"1"}] * 6, strict=True))
    labels, notes = read(truth(label=[-1, 0, 1] * 4))
    assert len(labels) == 8
    assert "4 cells of labels.csv are -1, which is taken for no label" in notes
