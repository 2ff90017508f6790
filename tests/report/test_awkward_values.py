"""Figures of values that are all equal, and of names that are not fit to print."""

import warnings

import numpy as np
import pandas as pd
import pytest

import scaling
from scaling.report.exhibit import file_name
from scaling.report.inspection_figures import inference_figure

NAME = "my\nnet\x1b[2J\x07"


def nearly(value, noise):
    return [value, value * (1 + noise), value * (1 - noise)]


def assert_has_ticks(figure):
    figure.draw_without_rendering()
    for labels, limits, side in (
        (figure.axes[0].get_xticklabels(), figure.axes[0].get_xlim(), 0),
        (figure.axes[0].get_yticklabels(), figure.axes[0].get_ylim(), 1),
    ):
        texts = [label.get_text() for label in labels if min(limits) <= label.get_position()[side] <= max(limits)]
        assert len(set(texts)) == len(texts) >= 2
        assert max(map(len, texts)) <= 6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 2e-16, 1e-7])
def test_values_that_are_equal_up_to_rounding_get_an_axis_with_ticks(noise):
    scores = nearly(0.9, noise)
    points = pd.DataFrame({"value": scores, "lowest": scores, "highest": scores, "params": nearly(4e6, noise)})
    points = points.assign(family="vit", origin="measured", metric="test/accuracy", frontier=True)
    points = points.assign(train_flops=[1e15, 1e16, 1e17], budget_flops=[1e15, 1e16, 1e17])
    speeds = points.assign(model="a", image_size=[32, 64, 128], peak_bytes=points["params"], hardware="x", batch_size=1)
    assert_has_ticks(scaling.compute_figure(points))
    optima = points.assign(kind="optimum", status="inside", params_low=np.nan, params_high=np.nan)
    assert_has_ticks(scaling.best_size_figure(optima))
    assert_has_ticks(inference_figure(speeds, "peak_bytes"))


def test_a_name_reaches_no_terminal_and_breaks_no_figure():
    runs = pd.DataFrame(
        {"family": family, "seed": seed, "train_flops": flops, "test_acc": 0.8 + 0.01 * seed}
        for family in (NAME, "vit")
        for flops in (1e15, 1e16)
        for seed in range(2)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = scaling.winner_figure(scaling.winner_points(runs))
    assert "my net?[2J?" in [text.get_text() for text in figure.legends[0].texts]
    assert "my net?[2J?: 80.5%" in str(scaling.compare_families(runs))
    with pytest.raises(scaling.InputError) as caught:
        scaling.compare_families(runs, where={"family": "\x1b[31m"})
    assert str(caught.value).isprintable()


def test_names_in_other_scripts_get_files_of_their_own():
    assert len(np.unique([file_name("学习率"), file_name("批量"), ""])) == 3
