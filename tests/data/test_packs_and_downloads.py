"""Packs, and data that is downloaded."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers import command
from pictures import encoded, picture, put, write_folders, write_parquet
from PIL import Image

from scaling import InputError, open_source, pack_source
from scaling.data import builtin
from scaling.data.transforms.framing import Framing


def test_packing_resumes_and_refuses_to_mix(tmp_path, monkeypatch):
    from scaling.data.store import pack

    data, records, written = write_folders(tmp_path / "data"), pack._records, []
    monkeypatch.setattr(pack, "_PART_ROWS", 8)

    def interrupted_once(*arguments):
        written.append(arguments[1])
        if len(written) == 3:
            raise KeyboardInterrupt
        return records(*arguments)

    monkeypatch.setattr(pack, "_records", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        pack_source(data, tmp_path / "pack", workers=1)
    with pytest.raises(InputError, match="not finished"):
        open_source(tmp_path / "pack")
    with pytest.raises(InputError, match="other data or size"):
        pack_source(data, tmp_path / "pack", 8)
    resumed = pack_source(data, tmp_path / "pack", workers=1)
    assert written == [0, 8, 16, 16, 24, 0, 8]
    assert resumed.fingerprint == pack_source(data, tmp_path / "parallel", workers=2).fingerprint
    with pytest.raises(InputError, match="inside the source"):
        pack_source(data, data / "pack")


def test_large_images_are_packed_as_jpeg_with_their_whole_frame(tmp_path):
    smooth = picture(0, 0).resize((500, 375), Image.Resampling.BICUBIC)
    put(tmp_path / "data/a/1.jpg", encoded(smooth, "JPEG", quality=95))
    original, packed = (
        s.splits["train"] for s in (open_source(tmp_path / "data"), pack_source(tmp_path / "data", tmp_path / "pack"))
    )
    assert packed.sizes(np.arange(1)).tolist() == [[341, 256]]
    before, after = (split.load(np.arange(1), Framing(224, 224 / 256)).float() for split in (original, packed))
    assert (before - after).abs().mean() < 2


def test_a_pack_of_a_newer_format_or_too_large_for_the_disk_is_refused(tmp_path):
    put(tmp_path / "pack.json", b'{"format": 99}')
    with pytest.raises(InputError, match="Upgrade vit-scaling"):
        open_source(tmp_path)
    with pytest.raises(InputError, match="the pack needs about"):
        pack_source("shapes", tmp_path / "all", 128)


@pytest.fixture
def empty_server(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_failed_download_says_what_to_do(empty_server, monkeypatch, tmp_path):
    monkeypatch.setattr(builtin.datasets.CIFAR10, "url", f"{empty_server}/cifar.tar.gz")
    with pytest.raises(InputError, match="on a machine with internet"):
        open_source("CIFAR-10")
    hub = {"HF_ENDPOINT": empty_server, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    assert "hf download lab/none" in command("data", "check", "hf:lab/none", code=2, env=hub, cold=True).stderr


def test_a_hub_data_set_is_read_through_the_hub_clients_cache(tmp_path):
    repo = tmp_path / "datasets--lab--insects"
    write_parquet(repo / "snapshots" / ("a" * 40) / "plain_text")
    put(repo / "refs/main", b"a" * 40)
    printed = command(
        "data", "check", "hf:lab/insects", "--json", env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    )
    assert json.loads(printed.stdout)["splits"] == {"train": 30, "test": 9}


def test_the_same_arrays_under_new_class_names_get_those_names():
    images = np.random.default_rng(7).integers(0, 256, (30, 8, 8, 3), np.uint8)
    labels = np.arange(30) % 2
    numbered = open_source((images, labels))
    named = open_source((images, np.array(["ant", "bee"])[labels]))
    assert (numbered.classes, named.classes) == (("0", "1"), ("ant", "bee"))
    assert named.fingerprint == numbered.fingerprint


def test_a_pack_is_not_taken_for_that_of_renamed_classes(tmp_path):
    data = write_folders(tmp_path / "data")
    last_class = pack_source(data, tmp_path / "pack", workers=1).classes[-1]
    for folder in list(data.rglob(last_class)):
        folder.rename(folder.with_name("zebra"))
    with pytest.raises(InputError, match="other data or size"):
        pack_source(data, tmp_path / "pack", workers=1)
