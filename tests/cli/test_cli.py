import json
import re
import subprocess
import sys

import pytest
from helpers import ROOT, command, write_sweep

import scaling


def modules_after(*arguments):
    script = f"import sys, scaling.cli\nscaling.cli.app({list(arguments)}, standalone_mode=False)\nprint(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_help_loads_no_heavy_library_and_analysis_loads_no_torch(tmp_path):
    assert not {"torch", "pandas", "numpy", "pydantic"} & set(modules_after("--help"))
    assert "torch" not in modules_after("report", "paper", "--out", str(tmp_path))


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(scaling, name).__doc__ for name in scaling.__all__)


def test_every_public_name_is_on_the_page_of_the_python_api():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in scaling.__all__ if not re.search(rf"(`|scaling\.){name}\b", page)] == []


def test_a_mistake_exits_2_with_one_line_and_writes_nothing(tmp_path):
    result = command("run", write_sweep(tmp_path, patch_size=[7, 8]), "--out", tmp_path / "study", code=2)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "demo-comput"), "Did you mean 'demo-compute'"),
        (("plan", "demo-data", "--set", "lr"), "KEY=VALUE"),
        (("run", "demo-data", "--out", "x", "--strategy", "zero"), "'ddp' or 'fsdp'"),
        (("status", "."), "not a study folder"),
        (("compare", "paper", "--metric", "imagenett"), "Did you mean 'imagenet'"),
        (("compare", "paper", "--budget", "7 epochs"), "flops, seconds or images"),
        (("fit", "missing.csv", "--x", "a", "--y", "b"), "no such table"),
    ],
)
def test_mistakes_in_arguments(tmp_path, arguments, message):
    (line,) = command(*arguments, code=2, cwd=tmp_path).stderr.splitlines()
    assert message in line


def test_a_study_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "study.json").write_text('{"format": 99}')
    with pytest.raises(scaling.InputError, match="Upgrade vit-scaling"):
        scaling.read_table(tmp_path)


def test_json_has_its_documented_keys():
    def printed(*arguments):
        return json.loads(command(*arguments, "--json").stdout)

    assert {"name", "family", "params", "forward_flops", "train_flops"} <= set(printed("models", "BiT-nano")[0])
    assert len(printed("plan", "demo-compute", "demo-data")["runs"]) == 30
    comparison = printed("compare", "paper")
    assert {"family", "value", "low", "high"} <= set(comparison["ranking"][0])
    assert comparison["multipliers"]
    assert comparison["crossovers"]
    fit = printed("fit", "paper", "--x", "train_flops", "--y", "imagenet", "--predict", "1e22")[0]
    assert fit["group"] == {"family": "hybrid"}
    assert {"x", "y", "low", "high"} <= set(fit["predictions"][0])


def test_every_sweep_key_is_in_the_manual():
    from scaling.study.config import RunConfig

    manual = (ROOT / "docs/sweep-file.md").read_text()
    assert [key for key in RunConfig.model_fields if f"`{key}`" not in manual] == []
