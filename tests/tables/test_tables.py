"""Reading other people's tables."""

import pandas as pd
import pytest
from hypothesis import given, strategies as st

from scaling import InputError, compare_families, read_table, to_csv
from scaling.tables.cells import read_number

CLEAN = """run_id,family,params,train_flops,test/accuracy
a,vit,1250,1.5e12,0.815
b,resnet,2500000,3e12,0.79
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "table.csv", *arguments)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("vit", "\uff36iT."),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "My results, second try,,,\nExported,2026\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN + CLEAN.splitlines()[0] + "\nchecked twice\nTotal,,2501250,,\n",
        "Run ID,FAMILY,Params,Train FLOPs,Test Accuracy\na,ViT,1.25k,1.5E+12,81.5%\nb,BiT,2.5M,3T,79 %\n",
        'run_id,family,params,train_flops,test/accuracy,\na,vit,"1,250",1.5e12,81.5,\nb,resnet,"2,500,000",3e12,79\n',
        "run_id;family;params;train_flops (TFLOPs);test/accuracy (%)\na;vit;1.250;1,5;81,5\nb;resnet;2 500 000;3;79\n",
        ",run_id,family,params,train_flops,test/accuracy\n0,a,vit,1250,1.5e12,0.815\n1,b,resnet,2500000,3e12,0.79\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    pd.testing.assert_frame_equal(read(text), read(CLEAN))
    assert list(read(text)["params"]) == [1250, 2.5e6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CLEAN.replace("0.79", "0,79"), "line 3 has 6 cells"),
        (CLEAN.replace("0.79", '"0,79"'), "decimal point and '0,79' a decimal comma"),
        (CLEAN.replace("0.79", "79"), "neither all fractions nor"),
        (CLEAN.replace("3e12", "lots"), "line 3: train_flops holds 'lots'"),
        (CLEAN.replace("params", "family"), "two columns are named 'family'"),
        ("family;params\nvit;1.250\n", "'1.250' could be a decimal"),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause(read, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read(text)
    assert str(caught.value).count("table.csv") == 1


def test_the_way_out_of_an_ambiguous_file_works(read):
    assert [read("family;params\nvit;1.250\n", None, mark)["params"][0] for mark in ".,"] == [1.25, 1250]
    assert list(read("a,acc\nx,0.1\ny,79", {"acc": "acc:percent"})["acc"]) == [0.001, 0.79]


def test_text_in_the_metric_is_named_with_its_line(read):
    with pytest.raises(InputError, match="line 3: test/accuracy holds 'oom'"):
        compare_families(read(CLEAN.replace("0.79", "oom")))


def test_utf16_is_read_and_a_legacy_encoding_is_refused_with_a_way_out(read):
    pd.testing.assert_frame_equal(read(CLEAN.replace(",", "\t"), encoding="utf-16"), read(CLEAN))
    with pytest.raises(InputError, match="UTF-8"):
        read(CLEAN.replace("a,vit", "\xe9,vit"), encoding="cp1252")


def test_any_csv_through_a_mapping_with_units(read):
    mapping = {"model": "Net", "train_flops": "cost:exaFLOPs", "test/accuracy": "Score:percent", "train_seconds": "t:h"}
    (row,) = read("Net,Cost,Score,t\nR50+ViT-B/16,274,85.5,2", mapping).to_dict("records")
    assert [row[key] for key in ("family", *mapping)] == ["hybrid", "R50+ViT-B/16", 2.74e20, 0.855, 7200]


def test_a_wandb_runs_export(read):
    text = '"Name","State","Created","test/accuracy"\n"vit-seed0","finished","2026-01-02","81.5"\n'
    table = read(text + '"resnet50-seed1","finished","x","79"\n"vit-seed1","crashed","x","-"\n')
    assert table[["family", "model", "seed", "test/accuracy"]].to_numpy().tolist() == [
        ["vit", "vit", 0, 0.815],
        ["resnet", "resnet50", 1, 0.79],
    ]


def test_a_wandb_chart_export(read):
    names = [f'"{run} - val/accuracy{twin}"' for run in ("vit - a", "bit") for twin in ("", "__MIN", "__MAX")]
    table = read(f'"Step",{",".join(names)}\n"1","0.5","0","1","","",""\n"2","0.6","0","1","0.7","0","1"\n')
    assert table[["name", "family", "step", "val/accuracy"]].to_numpy().tolist() == [
        ["vit - a", "vit", 1, 0.5],
        ["vit - a", "vit", 2, 0.6],
        ["bit", "resnet", 2, 0.7],
    ]


def test_our_csv_and_parquet_read_back_the_same(read, tmp_path):
    paper = read_table("paper")
    paper.to_parquet(tmp_path / "paper.parquet")
    for table in (read(to_csv(paper)), read_table(tmp_path / "paper.parquet")):
        assert compare_families(table).to_dict() == compare_families(paper).to_dict()


@pytest.mark.parametrize("name", ["=1+1", "@x", "-a", "'=b", "0012", "1e5", 'a "b", c'])
def test_a_name_stays_text_in_a_spreadsheet_and_comes_back_whole(read, name):
    text = to_csv(pd.DataFrame({"run_id": [name], "delta": [-1.5]}))
    assert text.splitlines()[1][0] not in "=+-@"
    assert read(text).to_numpy().tolist() == [[name, -1.5]]


@given(st.integers(-(10**12), 10**12))
def test_grouped_numbers_read_back_under_either_mark(cents):
    english = f"{cents / 100:,.2f}"
    assert read_number(english, ".", False) == cents / 100
    assert read_number(english.translate(str.maketrans(",.", ".,")), ",", False) == cents / 100
