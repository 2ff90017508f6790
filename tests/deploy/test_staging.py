"""An export that was killed does not block the next, which deletes nothing of the user's."""

import multiprocessing
import os
from pathlib import Path

import pytest

from scaling import InputError
from scaling.deploy.staging import staging

FILES = ["README.md", "config.json", "model.py", "model.safetensors"]


def fill(out, text):
    with staging(out) as folder:
        for name in FILES:
            (folder / name).write_text(text)


def fill_and_die(out, renames_left):
    rename = Path.rename

    def dying(path, target):
        nonlocal renames_left
        renames_left -= 1
        return os._exit(9) if renames_left < 0 else rename(path, target)

    Path.rename = dying
    fill(out, "killed")


def killed(out, renames):
    process = multiprocessing.get_context("fork").Process(target=fill_and_die, args=(out, renames))
    process.start()
    process.join()
    assert process.exitcode == 9


@pytest.mark.parametrize("renames", [0, 1, 4])
def test_a_killed_export_is_no_export_and_the_next_one_is_whole(tmp_path, renames):
    killed(tmp_path, renames)
    assert not (tmp_path / "config.json").exists()
    fill(tmp_path, "whole")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(FILES, "whole")


def test_the_users_files_stay_and_so_do_their_empty_hidden_folders(tmp_path):
    (tmp_path / ".metadata").mkdir()
    (tmp_path / ".settings").mkdir()
    (tmp_path / ".settings/config.json").write_text("{}")
    killed(tmp_path, 0)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="is not empty"):
        fill(tmp_path, "whole")
    (tmp_path / "README.md").unlink()
    fill(tmp_path, "whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".metadata", ".settings", *FILES]


@pytest.mark.parametrize("system_folder", ["lost+found", "$RECYCLE.BIN"])
def test_a_fresh_mount_point_counts_as_empty(tmp_path, system_folder):
    (tmp_path / system_folder).mkdir()
    fill(tmp_path, "whole")
    assert {path.name for path in tmp_path.iterdir()} == {system_folder, *FILES}
