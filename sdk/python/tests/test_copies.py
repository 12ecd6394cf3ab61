import errno
import os
import signal
import stat
from pathlib import Path

import pytest
from lab import MIB, NOT_UTF8, ODD_NAMES, ask, plant, random_bytes, snapshot

import sluice


def test_a_tree_goes_in_and_comes_back(box, root, tmp_path):
    source = tmp_path / "source"
    plant(source, {f"{name}/{name}": os.fsencode(name) for name in [*ODD_NAMES, NOT_UTF8, "long" * 60]})
    plant(source, {"large": random_bytes(3 * MIB), "bin/tool": b"#!/bin/sh\n"})
    (source / "empty").mkdir(0o700)
    (source / "bin/link").symlink_to("../large")
    (source / "bin/tool").chmod(0o750)
    os.utime(source / "bin/tool", ns=(0, 1_500_000_000_123_456_789))
    sent, received = [], []

    uploaded = box.upload(source, "/work", progress=lambda *counts: sent.append(counts))
    (root / "work/twin").hardlink_to(root / "work/large")
    downloaded = box.download("/work", tmp_path / "new/back", progress=lambda *counts: received.append(counts))

    assert (
        snapshot(tmp_path / "new/back") == snapshot(root / "work") == snapshot(source) | {"twin": random_bytes(3 * MIB)}
    )
    assert (root / "work/bin/tool").stat().st_mtime_ns == 1_500_000_000_123_456_789
    tool = (tmp_path / "new/back/bin/tool").stat()
    assert (tool.st_mode & 0o777, int(tool.st_mtime)) == (0o750, 1_500_000_000)
    assert (tmp_path / "new/back/empty").stat().st_mode & 0o777 == 0o700
    assert (uploaded.files, downloaded.files, downloaded.bytes) == (16, 17, uploaded.bytes + 3 * MIB)
    assert sent[-1] == (uploaded.bytes, uploaded.bytes)
    for counts in (sent, received):
        assert counts == sorted(counts)
        assert counts[0][0] < counts[-1][0] == counts[-1][1]
    assert sorted(os.listdir(tmp_path)) == ["new", "source"]


def test_one_file_lands_at_its_name_or_inside_a_directory(box, root, tmp_path):
    plant(tmp_path, {"tool": b"text", "there/old": b""})
    (tmp_path / "tool").chmod(0o700)
    box.mkdir("/there")
    for destination in ("/renamed", "/there", "/new/"):
        box.upload(tmp_path / "tool", destination)
        box.download("/renamed", f"{tmp_path}{destination}")
    assert {name for name, content in snapshot(root).items() if content} == {"renamed", "there/tool", "new/tool"}
    for name in ("renamed", "there/renamed", "new/renamed"):
        assert ((tmp_path / name).read_bytes(), (tmp_path / name).stat().st_mode & 0o777) == (b"text", 0o700)


def test_a_directory_is_merged_or_replaced(box, root, tmp_path):
    plant(root, {"work/sub/old": b"old", "work/same": b"old"})
    plant(tmp_path, {"source/sub/new": b"new", "source/same": b"new", "back/sub/mine": b"mine", "back/same": b"mine"})
    box.upload(tmp_path / "source", "/work")
    box.download("/work", tmp_path / "back")
    merged = {"sub": None, "sub/old": b"old", "sub/new": b"new", "same": b"new"}
    assert (snapshot(root / "work"), snapshot(tmp_path / "back")) == (merged, merged | {"sub/mine": b"mine"})
    box.upload(tmp_path / "source", "/work", replace=True)
    assert snapshot(root / "work") == snapshot(tmp_path / "source")


def test_a_clash_or_a_local_link_stops_a_download_before_any_change(box, root, tmp_path, fails):
    plant(root, {f"{name}/file": b"new" for name in "abcdefgh"})
    plant(tmp_path, {"outside/file": b"old", "back/a/file/inner": b"old"})
    with fails("is_a_directory", "a/file"):
        box.download("/", tmp_path / "back")
    (tmp_path / "back/e").symlink_to("../outside")
    before = snapshot(tmp_path)
    with fails("not_a_directory", "back/e"):
        box.download("/", tmp_path / "back", exclude="a")
    assert snapshot(tmp_path) == before
    assert sorted(os.listdir(tmp_path / "back")) == ["a", "e"]


@pytest.mark.parametrize(
    "patterns",
    [
        {"include": "*.xml"},
        {"include": ["**/*.xml", " /docs/ "]},
        {"include": ["**/*.xml", "!build/**/*.xml"]},
        {"include": ["src/**"], "exclude": ["**/*.xml"]},
        {"include": ["[^a].xml", "?+b", "#*", "src/*/c.*"]},
        {"exclude": ["build", "!build/deep/report.xml"]},
        {"exclude": ["./build/", "", "**/.env", "*/deep"]},
        {"exclude": ["**", "!src"]},
    ],
    ids=str,
)
def test_an_upload_reads_patterns_as_the_host_does(box, root, tmp_path, patterns):
    names = ["a.xml", "b.xml", "a+b", "#1", ".env", "docs/a", "build/x", "build/deep/report.xml"]
    names += ["src/.env", "src/b.xml", "src/deep/c.go", "src/new\nline/d.xml"]
    for top in (tmp_path / "all", root / "all"):
        plant(top, dict.fromkeys(names, b"text"))
    box.upload(tmp_path / "all", "/chosen", **patterns)
    box.download("/all", tmp_path / "chosen", **patterns)
    assert snapshot(root / "chosen") == snapshot(tmp_path / "chosen") != snapshot(root / "all")


def test_patterns_that_cannot_be_meant_are_refused(box, root, tmp_path, fails):
    plant(tmp_path, {"file": b""})
    plant(root, {"file": b""})
    for copy in (lambda **o: box.upload(tmp_path, "/new", **o), lambda **o: box.download("/", tmp_path / "new", **o)):
        with fails("not_found"):
            copy(include="*.none")
        with fails("invalid_request", "empty"):
            copy(include=[""])
        with fails("invalid_request", "not a valid pattern"):
            copy(exclude="[a")
    with fails("invalid_request", "whole name"):
        box.upload(tmp_path, "/new", exclude="**.env")
    assert snapshot(root) == snapshot(tmp_path) == {"file": b""}


@pytest.mark.parametrize("size", [1, MIB])
def test_skips_are_reported_or_fail_a_strict_copy(box, root, tmp_path, fails, size):
    plant(tmp_path, {"source/file": random_bytes(size)})
    os.mkfifo(tmp_path / "source" / NOT_UTF8)
    (tmp_path / "source/out").symlink_to("/etc/passwd")
    with fails("not_regular"):
        box.upload(tmp_path / "source", "/work", strict=True)
    assert not (root / "work").exists()
    uploaded = box.upload(tmp_path / "source", "/work")
    assert [(skip.path, skip.reason) for skip in uploaded.skipped] == [(NOT_UTF8, "not_regular")]

    with fails("symlink", "/etc/passwd"):
        box.download("/work", tmp_path / "back", strict=True)
    assert os.listdir(tmp_path) == ["source"]
    os.mkfifo(root / "work/fifo")
    downloaded = box.download("/work", tmp_path / "back")
    assert [(skip.path, skip.reason) for skip in downloaded.skipped] == [("fifo", "not_regular"), ("out", "symlink")]
    assert (downloaded.skipped_total, os.listdir(tmp_path / "back")) == (2, ["file"])


def test_a_hostile_tar_changes_nothing_outside_its_destination(box, root, tmp_path, through):
    outside = tmp_path / "outside"
    plant(tmp_path, {"outside/secret": b"secret"})
    plant(root, {"file": b"honest"})

    def status():
        return [(path.name, *path.stat()[:4], path.stat().st_ctime_ns) for path in (outside, *outside.iterdir())]

    before = status()
    tars = ask("GET", "/hostile-tars", params={"outside": str(outside)})
    assert len(tars) > 10
    for index, hostile in enumerate(tars):
        proxied, proxy = through(box, {"match": "^POST /v1/work$", "action": "replace_output", "tar": hostile["tar"]})
        destination = tmp_path / str(index)
        try:
            proxied.download("/", destination)
        except Exception as failure:
            refused_as = getattr(failure, "code", failure)
        else:
            refused_as = None
        assert refused_as in (None, "bad_archive"), hostile["name"]
        assert destination.exists() == (refused_as is None)
        assert (proxy.report()["fired"], status()) == ([1], before), hostile["name"]
        for path in destination.rglob("*"):
            mode = path.lstat().st_mode
            assert Path(os.path.realpath(path)).is_relative_to(destination), hostile["name"]
            assert stat.S_IFMT(mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
            assert (mode & 0o6000, path.lstat().st_uid) == (0, os.getuid())
    assert all(name.isdigit() or name == "outside" for name in os.listdir(tmp_path))


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ('max_bytes = "1 KiB"', "limit_exceeded"),
        ("max_entries = 2", "limit_exceeded"),
        ("max_depth = 2", "limit_exceeded"),
        ("max_path_bytes = 4", "limit_exceeded"),
        ('min_free_bytes = "1EB"', "no_space"),
    ],
)
def test_the_limits_in_the_config_hold(connect, folder, root, tmp_path, fails, setting, code):
    plant(root, {"a/b/c": bytes(2000)})
    config = Path(os.environ["SLUICE_CONFIG"]).read_text() + f"\n[limits]\n{setting}\n"
    plant(tmp_path, {"client.toml": config.encode()})
    box = connect(config_file=tmp_path / "client.toml").sandbox(folder["name"])
    with fails(code, setting.split()[0]):
        box.download("/", tmp_path / "back")
    assert os.listdir(tmp_path) == ["client.toml"]
    if code == "limit_exceeded":
        with fails(code, setting.split()[0]):
            box.upload(root / ".", "/again")


def test_a_missing_source_is_named(box, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        box.upload(tmp_path / "nowhere", "/work")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        box.download("/nowhere", tmp_path / "new/back")
    assert os.listdir(tmp_path) == []


def test_a_download_does_not_replace_a_fifo(box, root, tmp_path, fails):
    plant(root, {"file": b"text"})
    os.mkfifo(tmp_path / "fifo")
    with fails("not_regular", "read_stream"):
        box.download("/file", tmp_path / "fifo")
    assert snapshot(tmp_path) == {"fifo": None}


def test_ctrl_c_does_not_leave_half_of_a_merge(folder, root, tmp_path, monkeypatch):
    files = dict.fromkeys("abc", b"text")
    plant(root, files)
    rename = Path.replace

    def interrupt_after_the_first(path, target):
        monkeypatch.undo()
        rename(path, target)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", interrupt_after_the_first)
    with sluice.Client() as client, pytest.raises(KeyboardInterrupt):
        client.sandbox(folder["name"]).download("/", tmp_path)
    assert snapshot(tmp_path) == files


def test_a_flush_that_fails_in_the_background_fails_the_download(folder, root, tmp_path, monkeypatch):
    plant(root, {"large": bytes(40 << 20)})

    def fail_once(descriptor):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    with sluice.Client() as client, pytest.raises(sluice.SluiceError, match="Input/output error"):
        client.sandbox(folder["name"]).download("/large", tmp_path / "large")
    assert list(tmp_path.iterdir()) == []
