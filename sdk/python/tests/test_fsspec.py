import posixpath
from contextlib import suppress
from pathlib import Path

import fsspec
import pandas
import pytest
from fsspec.tests import abstract
from lab import MIB, ODD_NAMES, ask, plant, random_bytes, snapshot


@pytest.fixture(scope="module")
def filesystem():
    found = fsspec.filesystem("sluice")
    yield found
    found.client.close()
    found.clear_instance_cache()


class TestFsspecsOwnSuite(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractPutTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, filesystem):
        return filesystem

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def fs_path(self, folder):
        return folder["name"]


@pytest.mark.usefixtures("filesystem")
def test_pandas_reads_and_writes_urls(folder, root):
    table = pandas.DataFrame({"word": ["a", "日本"], "count": [1, 2]})
    for name in ("data.csv", "a b+#.csv.gz"):
        table.to_csv(f"sluice://{folder['name']}/outputs/{name}", index=False)
        assert pandas.read_csv(f"sluice://{folder['name']}@host/outputs/{name}").equals(table)
    assert (root / "outputs/data.csv").read_text() == "word,count\na,1\n日本,2\n"


def test_names_and_slices(filesystem, folder):
    for name in ODD_NAMES:
        filesystem.pipe_file(f"sluice://{folder['name']}/{name}", b"0123456789")
    assert filesystem.find(folder["name"]) == sorted(f"{folder['name']}/{name}" for name in ODD_NAMES)
    assert folder["name"] in filesystem.ls("", detail=False)
    for start, end in [(None, None), (2, 5), (-3, None), (None, -2), (-4, -1), (5, 2), (20, 30), (-3, 9)]:
        assert filesystem.cat_file(f"{folder['name']}/a b", start, end) == b"0123456789"[start:end]


def test_a_file_appears_whole_or_not_at_all(filesystem, folder, root):
    def fail_midway():
        with filesystem.open(f"{folder['name']}/half", "wb") as file:
            file.write(random_bytes(6 * MIB))
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail_midway()
    with filesystem.transaction:
        with pytest.raises(ZeroDivisionError):
            fail_midway()
        with filesystem.open(f"{folder['name']}/log", "ab") as file:
            file.write(b"one")
        assert snapshot(root) == {}
    with filesystem.open(f"{folder['name']}/log", "ab") as file:
        file.write(b"two")
    assert snapshot(root) == {"log": b"onetwo"}


def test_an_open_file_never_mixes_two_versions(filesystem, folder, root):
    plant(root, {"file": b"old old"})
    with filesystem.open(f"{folder['name']}/file", cache_type="none") as file:
        assert file.read(3) == b"old"
        plant(root, {"file": b"new new"})
        with pytest.raises(OSError, match="precondition_failed"):
            file.read()


def test_trees_move_within_and_between_sandboxes(filesystem, folder, root):
    other = ask("POST", "/folders")
    plant(root, {"a/sub/file": b"text"})
    inode = (root / "a/sub/file").stat().st_ino
    filesystem.mv(f"{folder['name']}/a", f"{folder['name']}/b", recursive=True)
    assert (root / "b/sub/file").stat().st_ino == inode
    filesystem.mv(f"{folder['name']}/b", f"{other['name']}/c", recursive=True)
    assert (snapshot(root), Path(other["dir"], "c/sub/file").read_bytes()) == ({}, b"text")


def test_a_refusal_is_not_taken_for_a_missing_file(filesystem, folder):
    refused = fsspec.filesystem("sluice", key="wrong")
    with refused.client, pytest.raises(PermissionError):
        refused.exists(f"{folder['name']}/file")
    assert not filesystem.exists("nowhere/file")
    with pytest.raises(TypeError, match="api_key"):
        fsspec.filesystem("sluice", api_key="misspelled")


def test_a_move_onto_itself_loses_nothing(filesystem, folder, root):
    plant(root, {"dir/file": b"text"})
    box = folder["name"]
    for source, destination in [(f"{box}/dir/*", f"{box}/dir/"), (f"{box}/dir/file", f"{box}@host/dir/file")]:
        with suppress(OSError):
            filesystem.mv(source, destination)
    with pytest.raises(ValueError, match="maxdepth"):
        filesystem.mv(f"{box}/dir", f"{box}/other", recursive=True, maxdepth=1)
    assert snapshot(root) == {"dir": None, "dir/file": b"text"}


def test_a_link_or_a_directory_is_not_an_empty_file(filesystem, folder, root):
    (root / "link").symlink_to("elsewhere")
    with pytest.raises(OSError, match="symlink"):
        filesystem.open(f"{folder['name']}/link")
    with pytest.raises(IsADirectoryError):
        filesystem.open(folder["name"])


def test_a_copy_never_lands_on_its_own_source(filesystem, folder, root):
    plant(root, {"dir/file": b"text"})
    with pytest.raises(IsADirectoryError):
        filesystem.mv([f"{folder['name']}/dir/file"], [f"{folder['name']}/dir"])
    assert snapshot(root) == {"dir": None, "dir/file": b"text"}
