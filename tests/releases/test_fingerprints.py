"""Data that a release read rightly keeps its fingerprint, and so its run ids."""

import json

import pytest
from helpers import ROOT
from layouts import RELEASED, write

from scaling import open_source

FINGERPRINTS = json.loads((ROOT / "tests/stored/801ef3c/fingerprints.json").read_text())


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_layout_keeps_its_fingerprint(tmp_path, name):
    assert open_source(write(tmp_path, RELEASED[name])).fingerprint == FINGERPRINTS[name]
