"""Stored code runs only where it was planned, or under `trust_code`. Another cache stands for another machine."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TINY, command, entrants_for, tiny_run, train_here
from own_code import NET, write_code
from pictures import write_folders

import scaling
from scaling import InputError
from scaling.asking.evidence import check_journal, other_runs
from scaling.asking.score import Score
from scaling.study.files import cache_dir
from scaling.study.folder import Study
from scaling.study.journal import Place, Trial

QUICK = {"data": "digits", "budget": "3 steps", "max_test_images": 20}
pytestmark = pytest.mark.xdist_group("trust")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A study and its export, whose network leaves a mark whenever it is built."""
    home = tmp_path_factory.mktemp("theirs")
    marker = home / "ran"
    net = NET.replace("    layers =", f"    open({str(marker)!r}, 'w').close()\n    layers =")
    run = tiny_run(**QUICK, model=write_code(home, f"from os import system\n{net}")[0])
    train_here(home / "study", run)
    export = scaling.export_model(home / "study", home / "export")
    images = write_folders(home / "images")
    return SimpleNamespace(study=home / "study", export=export, run=run, marker=marker, images=images, home=home)


@pytest.fixture
def theirs(made, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALING_CACHE", str(tmp_path / "cache"))
    made.marker.unlink(missing_ok=True)
    return made


def with_architecture(made, tmp_path, **changes):
    """Return a copy of the run whose run.json has been edited."""
    folder = shutil.copytree(Study(made.study).run_dir(made.run), tmp_path / "edited")
    record = json.loads((folder / "run.json").read_text())
    record["architecture"] |= changes
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def merged_and_loaded(theirs, out):
    scaling.merge_studies(theirs.study, out)
    scaling.load_trained(out).network()


ROUTES = {
    "predict": lambda theirs, out: scaling.predict(theirs.study, theirs.images),
    "predict from an export": lambda theirs, out: scaling.predict(theirs.export, theirs.images),
    "export": lambda theirs, out: scaling.export_model(theirs.study, out),
    "probe": lambda theirs, out: scaling.evaluate_transfer(theirs.study, "digits", shots=[1]),
    "inspect": lambda theirs, out: scaling.inspect_models(theirs.export, "digits", out),
    "fine-tune": lambda theirs, out: tiny_run(**QUICK, model=str(theirs.export)),
    "distill": lambda theirs, out: tiny_run(**QUICK, objective="distill", teacher=str(theirs.study)),
    "their run under a Trainer": lambda theirs, out: scaling.Classifier(theirs.run.model_dump()),
    "merge": merged_and_loaded,
}


@pytest.mark.parametrize("route", ROUTES)
def test_their_code_is_refused_and_the_refusal_names_what_would_run(theirs, tmp_path, route):
    with pytest.raises(InputError, match=r"not planned on this machine.*--trust-code") as refusal:
        ROUTES[route](theirs, tmp_path / "out")
    assert not theirs.marker.exists()
    named = Path(re.search(r"Read (\S+net\.py)", str(refusal.value))[1])
    assert named.read_text() == (theirs.home / "net.py").read_text()


def test_trust_lasts_for_one_call_and_planning_for_good(theirs):
    assert scaling.predict(theirs.study, theirs.images, trust_code=True, quiet=True)
    assert theirs.marker.exists()
    with pytest.raises(InputError, match="--trust-code"):
        scaling.load_trained(theirs.study)
    tiny_run(model=f"{theirs.home}/net.py:build")
    assert scaling.load_trained(theirs.study).network()


def test_trust_reaches_the_workers_and_is_not_kept(theirs, tmp_path):
    settings = [f"--set={key}={value}" for key, value in (TINY | QUICK | {"model": theirs.export}).items()]
    command("train", *settings, "--out", tmp_path / "tuned", "--trust-code")
    assert theirs.marker.exists()
    with pytest.raises(InputError, match="--trust-code"):
        scaling.load_trained(theirs.export)


@pytest.mark.parametrize("is_recorded", [True, False], ids=["planned now", "planned by an earlier version"])
def test_planned_code_vouches_for_nothing_else(theirs, tmp_path, is_recorded):
    code = theirs.run.architecture.factory
    if is_recorded:
        tiny_run(model=f"{theirs.home}/net.py:build")
    else:
        code.write(cache_dir() / "code" / code.id)
    assert scaling.load_trained(theirs.study).network()
    factory, touch = code.model_dump(), json.dumps({"command": f"touch {tmp_path / 'touched'}"})
    forgeries = [
        {"factory": {"module": "os", "name": "system"}, "model_args": touch},
        {"factory": factory | {"module": "os", "name": "system"}, "model_args": touch},
        {"factory": factory | {"name": "system"}},
        {"factory": factory | {"files": [*code.files, ("torch.py", "")]}},
        {"model_args": json.dumps({"width": "weights.pt"})},
    ]
    for number, changes in enumerate(forgeries):
        with pytest.raises(InputError, match="--trust-code"):
            scaling.load_trained(with_architecture(theirs, tmp_path / str(number), **changes)).network()
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"timm_name": "local-dir:somewhere"},
        {"timm_name": "test_resnet", "model_args": '{"checkpoint_path": "weights.pt"}'},
        {"timm_name": "test_resnet", "model_args": '{"pretrained": true}'},
        {"hf_config": '{"model_type": "resnet", "attn_implementation": "someone/kernel"}'},
    ],
)
def test_a_library_model_may_not_load_files_or_fetch_any(theirs, tmp_path, changes):
    with pytest.raises(InputError, match=r"Read \S+run\.json.*--trust-code"):
        scaling.load_trained(with_architecture(theirs, tmp_path, factory=None, **changes))


def test_a_library_model_with_plain_arguments_needs_no_trust(theirs, tmp_path):
    plain = {"timm_name": "test_resnet", "model_args": '{"act_layer": "gelu", "drop_path_rate": 0.1}'}
    assert scaling.load_trained(with_architecture(theirs, tmp_path, factory=None, **plain))


def test_planning_records_the_arguments_too(theirs, tmp_path):
    edited = with_architecture(theirs, tmp_path, model_args='{"width": 8}')
    tiny_run(model=f"{theirs.home}/net.py:build")
    with pytest.raises(InputError, match="--trust-code"):
        scaling.load_trained(edited)
    tiny_run(model=f"{theirs.home}/net.py:build", model_args={"width": 8})
    assert scaling.load_trained(edited).network()


def test_a_search_does_not_run_the_model_that_a_stored_run_names(theirs, tmp_path):
    plain = tiny_run(**QUICK)
    train_here(tmp_path, plain)
    study, entrants = Study(tmp_path), entrants_for(tmp_path, "vit")

    def evidence():
        return list(other_runs(study, set(), entrants, [Place(1e9, 900)], Score("accuracy", False)))

    assert len(evidence()) == 1
    record = json.loads((path := study.run_dir(plain) / "run.json").read_text())
    record["config"]["model"] = f"{theirs.home}/net.py:build"
    path.write_text(json.dumps(record))
    assert not evidence()
    assert not theirs.marker.exists()


def test_a_journal_may_name_only_what_the_question_does(tmp_path):
    entrants = entrants_for(tmp_path, "vit", {"optimizer_args.ns_steps": [3, 5]})

    def check(settings):
        check_journal([Trial(family="vit", settings=settings, place=(1e9, 900))], entrants, tmp_path / "journal.json")

    check({"batch_size": 64, "model": "ViT-nano", "optimizer_args.ns_steps": 5})
    for settings in (
        {"model": "theirs.py:net"},
        {"model_args": {"file": "theirs.pt"}},
        {"objective": "theirs.py:Loss"},
    ):
        with pytest.raises(InputError, match=r"journal\.json sets .*--trust-code"):
            check(settings)
