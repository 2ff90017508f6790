"""`ask --pretrained`, with small backbones of our own and with the hub's."""

import json
import shutil

import numpy as np
import pytest
from helpers import command, tiny_run, train_here
from pictures import encoded, put, write_folders
from PIL import Image

import scaling
from scaling import InputError
from scaling.asking import backbones
from scaling.asking.backbones import DEFAULTS, FLOPS_LEVELS, Backbone, Lineup
from scaling.asking.pretrained import Pretrained
from scaling.asking.question import Question
from scaling.asking.runs import Runs
from scaling.models.cost import model_cost
from scaling.models.outside import any_model
from scaling.study.folder import Study
from scaling.study.timings import Timings

pytestmark = pytest.mark.xdist_group("pretrained")


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    runs = [tiny_run(budget="60 steps", model=name, max_test_images=0) for name in ("BiT-nano", "ViT-nano")]
    for run in runs:
        train_here(folder, run)
    return [str(Study(folder).run_dir(run)) for run in runs]


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """Digits, of which 8 is rare."""
    root, split = tmp_path_factory.mktemp("lopsided"), scaling.open_source("digits").splits["train"]
    for digit, count in ((0, 100), (1, 100), (3, 100), (8, 25)):
        for at, pixels in enumerate(split.pixels[split.classes == digit][:count]):
            put(root / f"digit {digit}/{at}.png", encoded(Image.fromarray(pixels)))
    return root


def test_each_default_backbone_costs_what_it_is_listed_at():
    for backbone in (each for kind in DEFAULTS.values() for each in kind):
        assert model_cost(any_model(backbone.model, 224, 10)[1]).forward_flops == pytest.approx(
            backbone.flops, rel=0.03
        )


def test_the_two_kinds_are_of_like_cost_at_every_spend():
    for cost in FLOPS_LEVELS:
        cnn, vit = (Lineup(kind, "", DEFAULTS[kind]).at(cost) for kind in DEFAULTS)
        assert max(cnn.flops, vit.flops) < 1.5 * min(cnn.flops, vit.flops)
        assert max(cnn.flops, vit.flops) < 1.03 * cost


@pytest.mark.slow
def test_a_small_spend_cross_validates_probes_and_a_larger_one_fine_tunes(ours, lopsided, tmp_path):
    one_pass = sum(tiny_run(data=str(lopsided), model=model, objective="probe", folds=5).train_flops for model in ours)
    with pytest.raises(InputError, match="too small for one pass"):
        scaling.ask(lopsided, tmp_path, f"{one_pass / 2} flops", models=ours, quiet=True)
    answer = scaling.ask(lopsided, tmp_path, f"{2 * one_pass} flops", models=ours, quiet=True)
    (finding,) = answer.answers
    comparison = finding.comparison
    assert (answer.metric, answer.runs, comparison.metric) == ("balanced_accuracy", 2, "held_out/balanced_accuracy")
    assert comparison.cross_validated_images + comparison.test_images == len(list(lopsided.glob("*/*")))
    assert comparison.ranking[0].low > 0.7
    assert "too little to fine-tune" in str(answer)
    assert scaling.compare_families(tmp_path) == comparison
    assert scaling.compare_families(tmp_path, tolerance=0.5, cost=comparison.cost) == comparison
    assert scaling.compare_families(tmp_path, maximize=False, cost=comparison.cost) != comparison
    assert answer.to_frame()["held_out/balanced_accuracy"].tolist() == [each.value for each in comparison.ranking]
    assert "<table" in answer._repr_html_()
    assert "What was tried" in (tmp_path / "report/index.html").read_text()
    assert scaling.load_trained(tmp_path).run.epoch_images == comparison.cross_validated_images
    wrong = scaling.mistakes(tmp_path, training=True)
    recalls = [
        1 - sum(e["label"] == each.name for e in wrong) / len(list(each.iterdir())) for each in lopsided.iterdir()
    ]
    assert np.mean(recalls) == pytest.approx(comparison.ranking[0].value, abs=1e-6)
    assert scaling.run_sweeps(answer.sweep, tmp_path, quiet=True).headline().endswith("0 of them trained now.")

    more = scaling.ask(lopsided, tmp_path, f"{300 * one_pass} flops", models=ours, quiet=True)
    table = scaling.read_table(tmp_path)
    assert table[table["init"] == "probe"].groupby("family")["lr"].nunique().tolist() == [3, 3]
    assert more.spent_flops <= 300 * one_pass
    assert all(pick.is_probe or pick.settings["refit"] for pick in more.answers[0].picks.values())
    assert scaling.ask(lopsided, tmp_path, f"{300 * one_pass} flops", models=ours, quiet=True).trained_now == 0


@pytest.mark.slow
def test_a_fine_tune_that_beats_its_probe_is_kept_and_the_others_lose_their_weights(tmp_path):
    weak = tiny_run(budget="1 steps", max_test_images=0)
    train_here(tmp_path / "weak", weak)
    model = str(Study(tmp_path / "weak").run_dir(weak))
    spend = 1600 * 3 * 50 * weak.forward_flops
    overrides = {"lr": [3e-3, 1e-9], "layer_decay": 1, "augmentation": "none"}
    answer = scaling.ask("digits", tmp_path / "study", f"{spend} flops", models=model, overrides=overrides, quiet=True)
    (pick,) = answer.answers[0].picks.values()
    assert (pick.settings["lr"], pick.settings["refit"]) == (3e-3, True)
    assert pick.validation > pick.recipe_validation + 0.02
    assert len(list(tmp_path.glob("study/runs/*/weights.safetensors"))) == 2
    assert scaling.load_trained(tmp_path / "study").run.config.temperature == pick.settings["temperature"]


@pytest.mark.slow
def test_a_backbone_that_cannot_be_had_is_named_and_a_second_question_computes_no_features(
    ours, lopsided, tmp_path, monkeypatch
):
    monkeypatch.setenv("SCALING_CACHE", str(tmp_path / "cache"))
    missing = Backbone(f"hf:{tmp_path}", 2e6, [28])
    monkeypatch.setitem(backbones.DEFAULTS, "cnn", [Backbone(ours[0], 1e6, [28]), missing])
    monkeypatch.setitem(backbones.DEFAULTS, "vit", [missing])
    options = {"pretrained": True, "overrides": {"freeze": "body"}, "quiet": True}
    answer = scaling.ask(lopsided, tmp_path / "first", "5 minutes", **options)
    assert "Only CNN was searched" in str(answer)
    assert f"hf:{tmp_path} is left out" in answer.warnings[0]
    features = sorted(tmp_path.glob("cache/features/*/*.npz"))
    second = scaling.ask(lopsided, tmp_path / "second", "5 minutes", metric="auroc", **options)
    assert (second.runs, sorted(tmp_path.glob("cache/features/*/*.npz"))) == (1, features)
    monkeypatch.setitem(backbones.DEFAULTS, "cnn", [missing])
    with pytest.raises(InputError, match="no backbone can be had"):
        scaling.ask(lopsided, tmp_path / "third", "5 minutes", **options)


@pytest.mark.slow
def test_a_class_that_is_never_recognised_is_named(ours, lopsided, tmp_path):
    data = shutil.copytree(lopsided, tmp_path / "data")
    (data / "also 0").mkdir()
    for at in range(12):
        (data / f"digit 0/{at}.png").rename(data / f"also 0/{at}.png")
    options = {"models": ours[1], "metric": "accuracy", "overrides": {"freeze": "body"}, "quiet": True}
    answer = scaling.ask(data, tmp_path / "study", "1e12 flops", **options)
    assert "ViT: its model never recognises also 0, of which the held-out images have 12." in answer.warnings


def test_each_listed_batch_size_fine_tunes_on_the_images_that_were_priced(ours, tmp_path):
    overrides = {"batch_size": [8, 32, 128], "lr": 1e-3}
    question = Question.checked("digits", "1e15 flops", subsets=640, models=ours[1], overrides=overrides)
    asked = Pretrained(Runs(question, tmp_path, scaling.Resources(), Timings({}, on_gpu=False), workers=1), tmp_path)
    asked.journal.rounds.append(asked.next_round(question.spend, question.spend))

    fine_tunes = asked.next_round(question.spend, question.spend).trials

    runs = [asked.runs.run_of(trial) for trial in fine_tunes]
    assert [run.images_seen for run in runs] == [10 * 640] * 3
    assert [(run.config.batch_size, run.config.warmup_steps) for run in runs] == [(8, 80), (32, 20), (128, 5)]


def test_questions_that_cannot_be_about_backbones_are_refused(tmp_path):
    for options, message in (
        ({"models": "ViT-nano"}, "has no pretrained weights"),
        ({"budgets": ["1e12 flops", "1e13 flops"]}, "Give one, or none"),
        ({"overrides": {"objective": "distill"}}, "Leave it out"),
    ):
        with pytest.raises(InputError, match=message):
            scaling.plan_ask("digits", "1e14 flops", pretrained=True, **options)


@pytest.mark.slow
@pytest.mark.hub
def test_a_published_backbone_answers_from_the_command_line(tmp_path):
    photos = write_folders(tmp_path / "photos")
    question = "ask", photos, "--pretrained", "--models", "timm:resnet18.a1_in1k", "--spend", "5e10 flops", "--json"
    answer = json.loads(command(*question, "--out", tmp_path / "study").stdout)
    assert answer["answers"][0]["ranking"][0]["value"] > 0.9
    assert sum(path.stat().st_size for path in tmp_path.glob("study/runs/*/*")) < 1e6


def test_a_kind_that_lacks_its_larger_backbones_keeps_the_other_to_a_like_cost():
    cnn = Lineup("cnn", "", DEFAULTS["cnn"], {each.model: "offline" for each in DEFAULTS["cnn"][1:]})
    choices = backbones.backbones_at([cnn, Lineup("vit", "", DEFAULTS["vit"])], FLOPS_LEVELS[-1])
    assert 1 < choices["vit"].flops / choices["cnn"].flops < 1.5
