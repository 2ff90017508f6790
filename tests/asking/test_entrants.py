"""The first changes that a search tries on a real family."""

import pytest

import scaling
from scaling.asking.question import Question
from scaling.asking.runs import Runs
from scaling.asking.setup import Setup
from scaling.study.journal import Place
from scaling.study.timings import Timings


@pytest.mark.parametrize(("family", "key"), [("vit", "patch_size"), ("convnext", "stem_stride")])
def test_a_finer_patch_is_tried_on_the_same_pixels_at_about_the_same_cost(tmp_path, family, key):
    question = Question.checked("fashion-mnist-small", "1e14 flops", "1e12 flops", models=family)
    runs = Runs(question, tmp_path, scaling.Resources(), Timings({}, on_gpu=False), workers=1)
    (entrant,) = Setup(runs, tmp_path).entrants
    place = Place(1e12, len(runs.source.train))
    before = entrant.starts(place)[0] | {key: 4, "image_size": 24, "width": 64}

    finer = entrant.reshaped(before, key, 2, place)

    steps_before, steps = (runs.estimate(runs.keys(entrant.trial(each, place))).steps for each in (before, finer))
    assert (finer[key], finer["image_size"]) == (2, 24)
    # At the old width, four times the cells would leave a quarter of the steps.
    assert 2 / 3 < steps / steps_before < 3 / 2
