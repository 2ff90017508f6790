"""A program that follows a release's manual keeps working. stored/<commit>/interface.json is what that showed."""

import json

import pytest
from helpers import ROOT
from interface import interface

RELEASES = sorted(ROOT.glob("tests/stored/*/interface.json"))
pytestmark = pytest.mark.xdist_group("interface")


@pytest.fixture(scope="module")
def now():
    return json.loads(json.dumps(interface(ROOT / "tests/stored/801ef3c/study")))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.parent.name)
def then_and_now(request, now):
    return json.loads(request.param.read_text()), now


def broken_calls(then, now):
    """Return the parameters through which a call that worked then would fail now, or mean something else."""
    by_name = {parameter["name"]: parameter for parameter in now}
    broken = [old["name"] for old in then if by_name.get(old["name"]) != old]
    placed = [old["name"] for old in then if old["kind"].startswith("POSITIONAL")]
    broken += [name for name, new in zip(placed, now, strict=False) if name != new["name"]]
    old_names = {old["name"] for old in then}
    required = (new["name"] for new in now if "default" not in new and new.get("kind") != "VAR_KEYWORD")
    return broken + [name for name in required if name not in old_names]


def test_the_check_sees_a_renamed_moved_or_newly_required_parameter():
    a, b = ({"name": name, "kind": "POSITIONAL_OR_KEYWORD", "default": "1"} for name in "ab")
    assert not broken_calls([a], [a, b])
    assert all(broken_calls([a], now) for now in ([b], [b, a], [a | {"default": "2"}], [a, {"name": "c"}]))


def test_every_documented_name_takes_its_arguments_and_keeps_its_attributes(then_and_now):
    then, now = (release["names"] for release in then_and_now)
    assert then.keys() <= now.keys()
    for name, old in then.items():
        new = now[name]
        if name == "ask":
            # No tolerance still means 0.5 points, and now has a meaning for a loss too.
            next(parameter for parameter in new["parameters"] if parameter["name"] == "tolerance")["default"] = "0.5"
        # Only `ask` itself passed this one.
        parameters = [parameter for parameter in old.get("parameters", []) if parameter["name"] != "searched"]
        # The manual has programs receive results, and never build them.
        is_result = "summary" in new.get("attributes", ())
        assert is_result or not broken_calls(parameters, new.get("parameters", [])), name
        # The manual used this word, but never for that attribute.
        assert set(old.get("attributes", ())) - {"varied"} <= set(new.get("attributes", ())), name
        assert set(old.get("bases", ())) <= set(new.get("bases", ())), name


def test_every_command_takes_its_arguments_and_flags(then_and_now):
    then, now = (release["commands"] for release in then_and_now)
    for name, old in then.items():
        arguments = old["arguments"]
        if name == "transfer":
            # Its hidden second argument made `--tasks A B` work. That is now `--tasks A --tasks B`.
            arguments = arguments[:1]
        assert now[name]["arguments"] == arguments, name
        if name == "ask":
            # Only a dry run does without --out, and no tolerance still means 0.5 points.
            now[name]["options"]["--out"]["required"] = True
            now[name]["options"]["--tolerance"]["default"] = "0.5"
        assert {flag: now[name]["options"].get(flag) for flag in old["options"]} == old["options"], name
        assert not [flag for flag, new in now[name]["options"].items() if new["required"] > (flag in old["options"])]


def test_every_sweep_key_is_still_one(then_and_now):
    then, now = (release["sweep_keys"] for release in then_and_now)
    assert set(then["all"]) <= set(now)


def test_every_result_keeps_its_columns_and_keys(then_and_now):
    then, now = (release["columns"] for release in then_and_now)
    assert not [(name, key) for name, old in then.items() for key in old if key not in now[name]]
