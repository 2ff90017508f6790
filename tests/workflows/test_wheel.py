"""The product as a newcomer gets it: from a wheel, outside the checkout."""

import os
import runpy
import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT, TINY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]
FIGURE_SCRIPTS = sorted(ROOT.glob("analysis/figure*.py"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Return a function that runs Python in an empty folder, with this package coming from its wheel."""
    folder = tmp_path_factory.mktemp("installed")
    for arguments in (
        ("build", "--outdir", folder / "dist", ROOT),
        (
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "--target",
            folder / "site",
            "-f",
            folder / "dist",
            "vit-scaling",
        ),
    ):
        subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)
    environment = {key: value for key, value in os.environ.items() if key != "WANDB_MODE"}

    def python(*arguments):
        options = {"cwd": folder, "env": environment | {"PYTHONPATH": str(folder / "site")}, "text": True}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert python("-c", "import scaling; print(scaling.__file__)").startswith(str(folder / "site"))
    return folder, python


@pytest.fixture(scope="module")
def swept(installed):
    folder, python = installed
    sweep = TINY | {"model": ["ViT-nano", "BiT-nano"], "subset": [100, 200], "max_test_images": 100}
    calls = f"scaling.run_sweeps({sweep}, 'study'); scaling.write_report('study', 'report')"
    python("-c", f"import scaling; {calls}; scaling.export_model('study', 'model')")
    return folder


def test_the_wheel_has_its_images_its_page_and_what_an_export_copies(swept):
    assert len(pd.read_csv(swept / "report/results.csv")) == 4
    assert "Explore" in (swept / "report/index.html").read_text()
    assert {"model.py", "preprocess.py", "README.md"} <= {path.name for path in (swept / "model").iterdir()}


@pytest.mark.parametrize("script", FIGURE_SCRIPTS, ids=lambda path: path.stem)
def test_each_analysis_script_draws_its_figure(swept, script, monkeypatch):
    # That study has no transfer scores.
    tables = [] if script.stem == "figure2_vtab" else ["study"]
    monkeypatch.chdir(swept)
    monkeypatch.setattr(sys, "argv", [str(script), *tables])
    runpy.run_path(str(script))
    assert (swept / "figures" / f"{script.stem}.pdf").stat().st_size > 5000
