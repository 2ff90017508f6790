"""Data that a release read rightly is known again. It keeps its run ids too, unless a split is cut from it."""

import json

import pytest
from helpers import ROOT
from layouts import RELEASED, write

from scaling import open_source

FINGERPRINTS = json.loads((ROOT / "tests/stored/801ef3c/fingerprints.json").read_text())


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_layout_keeps_its_fingerprint(tmp_path, name):
    source = open_source(write(tmp_path, RELEASED[name]))
    assert source.has_images_of(FINGERPRINTS[name])
    assert (source.fingerprint == FINGERPRINTS[name]) == (len(source.splits) == 3)
