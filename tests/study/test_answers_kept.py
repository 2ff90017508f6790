"""The model that a study stands for, and that `clean` and `merge` lose neither it nor a search.

The stored study has an answered question, which ViT wins, and an interrupted one. A ResNet has its best validation
score on the question's data, and a run on other data has a better one still.
"""

import json
import shutil
from types import SimpleNamespace

import pytest
from helpers import ROOT, tiny_run, train_here

import scaling
from scaling import InputError, ScalingWarning
from scaling.report.sections import _search_exhibits
from scaling.study.answers import read_answer
from scaling.study.folder import Study
from scaling.study.journal import Journal
from scaling.tables.study_input import study_results
from scaling.workflows import merge_searches

ANSWERED = "asks/fa89e8dc06df"
INTERRUPTED = "asks/4b6ca5c39756"
WINNER = "64e6711271ba1069"
ITS_OTHER_SEED = "58ac9a27b2c2c761"
RESNET = "87c24f07469b2eef"


def stored(folder):
    return shutil.copytree(ROOT / "tests/stored/8c66165/study", folder)


@pytest.fixture
def study(tmp_path):
    return stored(tmp_path / "study")


def with_weights(study):
    return {path.parent.name for path in study.glob("runs/*/weights.safetensors")}


def model_of(study):
    return scaling.load_trained(study).run.id


def test_a_study_stands_for_its_answers_model_and_says_so(study, tmp_path, capsys):
    export = scaling.export_model(study, tmp_path / "export")
    assert WINNER in (export / "README.md").read_text()
    assert f"run {WINNER} (ViT-nano/4 on digits). It is the model of the latest answer" in capsys.readouterr().err


def test_without_its_weights_another_seed_stands_in_but_no_other_family(study):
    scaling.clean_study(study, f"run_id={WINNER}", yes=True)
    assert model_of(study) == ITS_OTHER_SEED
    scaling.clean_study(study, f"run_id={ITS_OTHER_SEED}", yes=True)
    with pytest.raises(InputError, match=f"{WINNER}, has no weights"):
        model_of(study)


def test_a_filter_spares_the_answers_model(study):
    scaling.clean_study(study, "family=vit", yes=True)
    assert model_of(study) == WINNER


def test_cleaning_an_interrupted_search_keeps_what_it_may_name_and_its_trunks(study):
    for answer in list(study.glob("**/answer.*")):
        answer.unlink()
    # Other settings now have each family's best run, and the search may name these all the same.
    for run in [run for run in Study(study).runs() if run.config.seed == 0]:
        if result := Study(study).result(run):
            better = {"val/accuracy": 0.99, "test/accuracy": 0.5}
            Study(study).finish(run, result["metrics"] | better, result["provenance"])
    cleaning = scaling.clean_study(study, yes=True)
    assert {WINNER, RESNET} <= with_weights(study)
    assert len(cleaning.weights) >= 15
    searched_trunks = {run.trunk_id for run in Study(study).runs() if run.sweep == "scaling-ask"}
    assert not [path for path in cleaning.checkpoints if path.split("/")[-2] in searched_trunks]


@pytest.mark.parametrize("text", ["{", "[]", '{"answers": []}', '{"answers": [7]}', '{"answers": [{}]}'])
def test_a_damaged_answer_costs_no_model_and_is_named(study, text):
    (study / "answer.json").write_text(text)
    with pytest.warns(ScalingWarning, match="answer.json is damaged"):
        assert model_of(study) == WINNER
    (study / ANSWERED / "answer.json").write_text(text)
    with pytest.warns(ScalingWarning, match="answer.json is damaged"):
        scaling.clean_study(study, yes=True)
    assert WINNER in with_weights(study)
    with pytest.raises(InputError, match=r"answer\.json is damaged"):
        model_of(study)


def test_a_report_does_without_a_damaged_answer(study):
    section = SimpleNamespace()
    assert len(_search_exhibits(section, study_results(study))) == 1
    (study / "answer.json").write_text('{"families": [], "answers": [7]}')
    assert _search_exhibits(section, study_results(study)) == []


def test_a_refitted_final_model_is_kept_and_used_over_a_short_trial(tmp_path):
    trial = tiny_run(data="digits", budget="3 steps")
    final = tiny_run(data="digits", budget="9 steps", refit=True)
    for run in (trial, final):
        train_here(tmp_path, run)
    scaling.clean_study(tmp_path, yes=True)
    assert model_of(tmp_path) == final.id
    train_here(tmp_path, tiny_run(data="digits", budget="9 steps", refit=True, lr=0.01))
    with pytest.raises(InputError, match="2 refitted models"):
        model_of(tmp_path)


@pytest.fixture
def earlier(tmp_path):
    """A copy from when the answered search had one round less and another leader. Its files are the newer ones."""
    study = stored(tmp_path / "earlier")
    journal = Journal.read(study / ANSWERED / "journal.json")
    dropped = journal.rounds.pop()
    journal.write(study / ANSWERED / "journal.json")
    answer = json.loads((study / "answer.json").read_text())
    answer["answers"][0]["model_folder"] = f"earlier/runs/{RESNET}"
    answer |= {"runs": answer["runs"] - len(dropped.trials), "spent_seconds": journal.seconds}
    for folder in (study / ANSWERED, study):
        (folder / "answer.json").write_text(json.dumps(answer))
    return study


def searches(study):
    journals = [Journal.read(study / question / "journal.json") for question in (ANSWERED, INTERRUPTED)]
    return journals, read_answer(study / ANSWERED).model_ids, model_of(study)


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_copies_of_a_search_the_further_is_kept(study, earlier, tmp_path, order):
    merged = scaling.merge_studies([earlier, study][::order], tmp_path / "all")
    assert searches(tmp_path / "all") == searches(study)
    assert "the one that went further is kept" in merged.summary()
    assert json.loads((tmp_path / "all/answer.json").read_text())["answers"][0]["model_folder"] == str(
        tmp_path / "all/runs" / WINNER
    )


@pytest.mark.parametrize("writes_before_the_kill", [0, 1])
def test_a_killed_merge_is_finished_by_the_next(study, earlier, monkeypatch, writes_before_the_kill):
    write_json = merge_searches.write_json
    written = []

    def dying(path, content):
        if len(written) == writes_before_the_kill:
            raise KeyboardInterrupt
        written.append(write_json(path, content))

    (earlier / INTERRUPTED / "journal.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(merge_searches, "write_json", dying)
        with pytest.raises(KeyboardInterrupt):
            scaling.merge_studies(study, earlier)
    scaling.merge_studies(study, earlier)
    assert searches(earlier) == searches(study)


def test_clean_keeps_a_seed_that_wins_on_another_metric_than_accuracy(study):
    # The ResNet's second seed is less accurate than its first. A search on balanced accuracy would now name it.
    opened = Study(study)
    (second_seed,) = (run for run in opened.runs() if run.id == "587e89c201ba410e")
    result = opened.result(second_seed)
    opened.finish(second_seed, result["metrics"] | {"val/balanced_accuracy": 0.95}, result["provenance"])
    scaling.clean_study(study, yes=True)
    assert second_seed.id in with_weights(study)


def test_clean_passes_over_a_stray_file_among_the_questions(study):
    (study / "asks/.DS_Store").touch()
    assert scaling.clean_study(study).weights
