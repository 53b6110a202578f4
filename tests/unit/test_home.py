"""The writable mirror of a read-only home folder."""

import os
from pathlib import Path

import pytest

from durable_pools.launch.home import writable_home

LARGE = b"w" * 2**21


@pytest.fixture
def image(tmp_path, monkeypatch):
    """A folder that counts as read-only. Permissions would not do, since root ignores them."""
    real, image = os.access, tmp_path / "image"
    monkeypatch.setattr(
        os,
        "access",
        lambda p, mode: real(p, mode) and not (mode & os.W_OK and image in Path(p, "x").parents),
    )
    model = image / "home/.cache/hub/model"
    for name, data in {"blobs/1": LARGE, "blobs/2": b"{}", "refs/main": b"old"}.items():
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_bytes(data)
    (model / "config.json").symlink_to("blobs/2")
    (image / "outside").write_text("outside")
    (image / "home/up").symlink_to("../outside")
    return image


def test_what_the_image_has_is_there_and_can_be_changed_without_changing_the_image(image, tmp_path):
    home = Path(writable_home({"HOME": str(image / "home")}, tmp_path)["HOME"])
    model = home / ".cache/hub/model"
    assert ((model / "blobs/1").read_bytes(), (model / "blobs/1").is_symlink()) == (LARGE, True)
    assert (home / "up").read_text() == "outside"

    for name in ("refs/main", "config.json", "blobs/3"):
        (model / name).write_text("new")

    assert not any(each.read_bytes() == b"new" for each in image.rglob("*") if each.is_file())
    writable_home({"HOME": str(image / "home")}, tmp_path)  # as after a restart of the container
    assert (model / "refs/main").read_text() == "new"


def test_a_cache_variable_follows_the_home_or_gets_a_mirror_of_its_own(image, tmp_path):
    given = {"HOME": image / "home", "HF_HOME": image / "home/.cache", "TORCH_HOME": image / "new"}
    given["XDG_CACHE_HOME"] = tmp_path / "volume"
    changed = writable_home({name: str(path) for name, path in given.items()}, tmp_path)
    assert [*changed] == ["HOME", "HF_HOME", "TORCH_HOME"]
    assert changed["HF_HOME"] == f"{changed['HOME']}/.cache"
    assert os.access(changed["TORCH_HOME"], os.W_OK)


def test_a_home_that_can_be_written_is_left_alone(tmp_path):
    assert (writable_home({"HOME": str(tmp_path)}, tmp_path), [*tmp_path.iterdir()]) == ({}, [])


def test_a_folder_with_very_many_files_is_linked_whole(image, tmp_path):
    (many := image / "home/many").mkdir()
    for number in range(5001):
        (many / str(number)).touch()
    home = Path(writable_home({"HOME": str(image / "home")}, tmp_path)["HOME"])
    assert ((home / "many").is_symlink(), (home / ".cache/hub").is_symlink()) == (True, False)
