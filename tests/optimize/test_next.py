import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, command

import scaling
from scaling.optimize.chooser import next_points
from scaling.sweep.yaml_input import parse_yaml


def theirs():
    """The ViT's best rate is above those tried, and then it wins. The third model is far behind."""
    rng, rows = np.random.default_rng(0), []
    models = {"vit_small": (0.82, 3e-3), "resnet50": (0.805, 3e-4), "convnext_t": (0.70, 3e-4)}
    for (model, (top, best)), lr, opt in itertools.product(models.items(), (1e-4, 3e-4, 1e-3), ("adamw", "sgd")):
        score = top - 0.015 * np.log(lr / best) ** 2 - 0.03 * (opt == "sgd") + rng.normal(0, 0.002)
        rows.append({"arch": model, "learning_rate": lr, "opt": opt, "epochs": 90, "seed": 1, "val_acc": score})
    return pd.DataFrame(rows).assign(test_acc=rng.uniform(0.5, 0.9, len(rows)))


def test_it_widens_a_range_and_repeats_contenders_in_the_tables_own_words(tmp_path):
    theirs().to_csv(tmp_path / "theirs.csv", index=False)
    parameters = parse_yaml(command("next", tmp_path / "theirs.csv", "--runs", 5).stdout)["parameters"]
    shared = {key: spec["value"] for key, spec in parameters.items() if "value" in spec}
    runs = [shared | chosen for chosen in parameters["chosen"]["values"]]
    assert len(runs) == len({str(run) for run in runs}) == 5
    assert {"arch": "vit_small", "learning_rate": 0.003, "opt": "adamw", "epochs": 90, "seed": 0} in runs
    assert {"arch": "resnet50", "learning_rate": 0.0003, "opt": "adamw", "epochs": 90, "seed": 2} in runs
    assert "convnext_t" not in {run["arch"] for run in runs}


@pytest.mark.parametrize("budgets", [[3e14], [1e13, 3e13, 1e14, 3e14]])
def test_it_stays_near_a_rate_that_a_grid_has_bracketed(budgets):
    rng, rows = np.random.default_rng(1), []
    models = {"resnet18": 0.9, "vit_tiny": 0.885, "convnext_atto": 0.904}
    for (model, top), flops, lr, seed in itertools.product(models.items(), budgets, (1e-3, 3e-3, 1e-2), range(3)):
        score = top - 0.3 * (flops / 1e13) ** -0.3 - 0.02 * np.log10(lr / 3e-3) ** 2 + rng.normal(0, 0.002)
        rows.append({"model": model, "lr": lr, "train_flops": flops, "seed": seed, "val_acc": score})
    proposed = scaling.next_runs(pd.DataFrame(rows), runs=4)
    assert all(3e-4 <= run["lr"] <= 3e-2 for run in proposed.runs)
    assert not any("lr tried" in reason for reason in proposed.reasons)


def test_a_column_with_a_unit_is_proposed_in_that_unit(tmp_path):
    table = theirs().drop(columns=["epochs", "opt"]).assign(**{"Steps (k)": 90, "Subset size (M)": 1.3})
    table["Warmup (%)"] = np.where(theirs()["opt"] == "sgd", 5, 7)
    table.to_csv(tmp_path / "theirs.csv", index=False)
    for table_or_path in (tmp_path / "theirs.csv", scaling.read_table(tmp_path / "theirs.csv")):
        runs = pd.DataFrame(scaling.next_runs(table_or_path).runs)
        assert (set(runs["Steps (k)"]), set(runs["Subset size (M)"])) == ({90}, {1.3})
        assert 7 in set(runs["Warmup (%)"])
        assert runs["Warmup (%)"].between(1, 15).all()


def test_it_never_reads_the_test_scores():
    assert scaling.next_runs(theirs()) == scaling.next_runs(theirs().assign(test_acc=0.5))


def test_for_a_table_of_ours_it_gives_a_sweep_of_new_runs(tmp_path):
    (tmp_path / "next.yaml").write_text(str(scaling.next_runs(ROOT / "analysis/fashion-mnist.csv", "8e12 flops", 4)))
    runs = scaling.plan_sweeps(tmp_path / "next.yaml", {"data": "fashion-mnist-small"}).runs
    assert [run.train_flops for run in runs] == pytest.approx([8e12] * 4, rel=0.01)
    assert {run.params for run in runs} <= set(scaling.read_table(ROOT / "analysis/fashion-mnist.csv")["params"])
    assert {run.config.augmentation for run in runs} == {"none"}


def test_bayes_beats_random_draws_on_a_known_bowl():
    def score(point):
        return -(np.log10(point["lr"] / 2e-3) ** 2) - 4 * (point["dropout"] - 0.2) ** 2 - 0.3 * (point["pool"] == "avg")

    regrets = []
    for rng in map(np.random.default_rng, range(5)):
        pool = [
            {"lr": 10 ** rng.uniform(-5, 0), "dropout": rng.uniform(0, 0.9), "pool": rng.choice(["avg", "token"])}
            for _ in range(300)
        ]
        tried, random_best = pool[:4], max(map(score, pool[:20]))
        while len(tried) < 20:
            rest = [point for point in pool if point not in tried]
            tried += [rest[at] for at in next_points(tried, list(map(score, tried)), rest, 4)]
        regrets.append(max(map(score, pool)) - np.array([max(map(score, tried)), random_best]))
    bayes, random = np.mean(regrets, axis=0)
    assert bayes < random / 2


def test_one_familys_runs_go_to_new_settings_near_its_best_and_not_to_those_that_diverged():
    rates = [1e-5, 1e-4, 1e-3, 8e-3, 0.03, 0.3]
    table = pd.DataFrame({"lr": rates, "val_loss": 3 + 0.1 * np.log(np.array(rates) / 5e-3) ** 2, "state": "finished"})
    table.loc[5, ["val_loss", "state"]] = np.nan, "diverged"
    proposed = [run["lr"] for run in scaling.next_runs(table, runs=3).runs]
    assert len(set(proposed) - set(rates)) == 3
    assert all(1e-3 < lr < 0.03 for lr in proposed)
