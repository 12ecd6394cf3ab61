import hashlib
import io
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timezone
from pathlib import PurePosixPath, PureWindowsPath

import httpx
import pytest
from lab import MIB, NOT_UTF8, ODD_NAMES, plant, random_bytes, snapshot

import sluice


@pytest.mark.parametrize("size", [0, 65535, 65536, 17 * MIB])
def test_a_file_goes_in_and_comes_back(box, root, size):
    content = random_bytes(size)
    receipt = box.write("/a/file", content)
    assert (receipt.state, receipt.bytes, receipt.sha256) == ("done", size, hashlib.sha256(content).hexdigest())
    assert (root / "a/file").read_bytes() == content
    assert box.read("/a/file") == content


def test_write_takes_text_files_and_chunks(box, root, fails):
    content = random_bytes(MIB)
    partly_read = io.BytesIO(b"skipped" + content)
    partly_read.read(7)
    box.write("/text", "grüße")
    box.write("/file", partly_read)
    box.write("/chunks", iter([b"", content[:5], b"", bytearray(content[5:])]))
    assert snapshot(root) == {"text": "grüße".encode(), "file": content, "chunks": content}
    with fails("invalid_request", '"rb"'):
        box.write("/text", io.StringIO("text"))
    with fails("invalid_request", '"rb"'), tempfile.NamedTemporaryFile("w+") as text_file:
        box.write("/text", text_file)


def test_a_source_that_fails_writes_nothing(box, root):
    def chunks():
        yield random_bytes(MIB)
        raise httpx.ReadError("the caller's own download broke")

    with pytest.raises(httpx.ReadError):
        box.write("/file", chunks())
    assert snapshot(root) == {}


def test_a_source_that_loses_its_own_hub_is_not_taken_for_whole(box, root, fails):
    def chunks():
        yield random_bytes(MIB)
        with sluice.Client("https://127.0.0.1:1") as other:
            yield other.sandbox("gone").read("/rest")

    with fails("hub_unreachable", "127.0.0.1:1"):
        box.write("/file", chunks())
    assert snapshot(root) == {}


def test_names_stay_text(box, root):
    names = [*ODD_NAMES, NOT_UTF8]
    for name in names:
        box.write(f"/{name}/{name}", os.fsencode(name))
        box.move(f"/{name}/{name}", f"/{name}/{name}2")
        assert (root / name / f"{name}2").read_bytes() == box.read(f"/{name}/{name}2") == os.fsencode(name)
    assert sorted(entry.path for entry in box.list()) == sorted(names)
    assert [(match.path, match.text) for match in box.search("caf").matches] == [(f"{NOT_UTF8}/{NOT_UTF8}2", NOT_UTF8)]
    for name in names:
        box.remove(f"/{name}", recursive=True)
    assert snapshot(root) == {}


def test_paths_may_come_from_pathlib(box):
    box.write(PureWindowsPath("/a") / "b", "text")
    assert box.read_text(PurePosixPath("/a/b")) == "text"


@pytest.mark.parametrize(
    ("part", "want"),
    [
        ({"offset": 4, "length": 3}, b"two"),
        ({"offset": 8}, b"three\n"),
        ({"offset": -6}, b"three\n"),
        ({"length": 0}, b""),
        ({"offset": 99}, b""),
        ({"offset": 8, "length": 99}, b"three\n"),
        ({"lines": (2, 2)}, b"two\n"),
        ({"lines": (2, None)}, b"two\nthree\n"),
        ({"tail": 1}, b"three\n"),
        ({"tail": 0}, b""),
    ],
)
def test_a_part_is_read(box, root, part, want):
    plant(root, {"file": b"one\ntwo\nthree\n", "empty": b""})
    assert box.read("/file", **part) == want
    assert box.read("/empty", **part) == b""


def test_stat_describes_a_file(box, root):
    box.write("/file", "text", mode=0o640, owner=(12, 34))
    os.utime(root / "file", ns=(0, 1_500_000_000_123_456_789))
    entry = box.stat("/file", digest=True)
    assert (entry.type, entry.size, entry.mode, entry.uid, entry.gid) == ("file", 4, 0o640, 12, 34)
    assert entry.mtime == datetime(2017, 7, 14, 2, 40, 0, 123456, timezone.utc)
    assert entry.sha256 == hashlib.sha256(b"text").hexdigest()


def test_conditions_are_honoured(box, fails):
    box.write("/file", "first", create=True)
    etag = box.stat("/file").etag
    box.write("/file", "second", if_match=etag)
    for call in (
        lambda: box.write("/file", "third", if_match=etag),
        lambda: box.write("/file", random_bytes(MIB), if_match=etag),
        lambda: box.write("/file", "third", create=True),
        lambda: box.read("/file", if_match=etag),
        lambda: box.remove("/file", if_match=etag),
    ):
        with pytest.raises(sluice.PreconditionFailedError):
            call()
    with fails("invalid_request", "not an ETag"):
        box.write("/file", "third", if_match="")
    assert box.read("/file") == b"second"


def test_an_edit_keeps_the_rest_of_the_file(box, fails):
    box.write("/file", b"\xef\xbb\xbfa\r\nb\r\nb\r\n\xff", mode=0o750, owner=(12, 34))
    box.edit("/file", "a\nb", "c\nd\nb")
    with fails("conflict", "more than once"):
        box.edit("/file", "b", "e")
    with fails("conflict", "not in the file"):
        box.edit("/file", "z", "e")
    box.edit("/file", "b", "e", replace_all=True)
    entry = box.stat("/file")
    assert (box.read("/file"), entry.mode, entry.uid) == (b"\xef\xbb\xbfc\r\nd\r\ne\r\ne\r\n\xff", 0o750, 12)


def test_editors_at_once_lose_no_edit(box):
    box.write("/file", "".join(f"<{i}>" for i in range(8)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: box.edit("/file", f"<{i}>", f"[{i}]"), range(8)))
    assert box.read_text("/file") == "".join(f"[{i}]" for i in range(8))


def test_a_listing_has_every_page_and_honours_filters(box, root):
    plant(root, {f"many/{i}": b"" for i in range(1100)} | {"a/b/c.py": b"", "a/d.txt": b"", ".gitignore": b"many"})
    assert len({entry.path for entry in box.list("/many")}) == 1100
    files = [entry.path for entry in box.list(recursive=True, gitignore=True, exclude="**/*.txt") if entry.size == 0]
    assert "a/b/c.py" in files
    assert not [path for path in files if path.startswith("many") or path.endswith(".txt")]
    assert [entry.path for entry in box.list("/a", max_depth=1)] == ["b", "d.txt"]


def test_a_search_says_when_it_is_cut(box, root):
    plant(root, {"a.py": b"x\nTODO one\ny\n", "b.txt": b"todo two\n"})
    found = box.search("todo", ignore_case=True, include="*.py", context=1)
    assert [(match.line, match.context) for match in found.matches] == [(1, True), (2, False), (3, True)]
    assert not found.truncated
    assert box.search("o", fixed=True, limit=1).truncated


def test_a_watch_and_a_follow_see_changes(box, root):
    plant(root, {"log": b"old\nlast\n"})
    with closing(box.watch("/", include="*.txt")) as events:
        assert next(events).type == "ready"
        plant(root, {"ignored": b"", "a b.txt": b""})
        assert next(events) == sluice.Event("created", "a b.txt")
    with closing(box.follow("/log", tail=1)) as chunks:
        data = (chunk.data for chunk in chunks if chunk.data)
        assert next(data) == b"last\n"
        with (root / "log").open("ab") as log:
            log.write(b"new\n")
        assert next(data) == b"new\n"


def test_links_are_followed_only_on_request(box, root, fails):
    plant(root, {"real/file": b"text"})
    (root / "link").symlink_to("/real")
    with fails("symlink"):
        box.read("/link/file")
    with fails("symlink"):
        box.write("/link/file", random_bytes(40 * MIB))
    box.edit("/link/file", "text", "edited", follow_links=True)
    assert box.read("/link/file", follow_links=True) == b"edited"
    assert box.stat("/link").target == "/real"


def test_bad_arguments_change_nothing(client, box, root, fails):
    plant(root, {"file": b"text"})
    with fails("invalid_request", "is empty"):
        box.remove("", recursive=True)
    with fails("invalid_path"):
        box.write("/../file", "text")
    with fails("invalid_request", "only one of"):
        box.read("/file", offset=1, tail=1)
    for lines in ("15-20", range(15, 21), 15):
        with fails("invalid_request", "not a pair"):
            box.read("/file", lines=lines)
    for name in ("..", "a/b", "a?b", ""):
        with fails("invalid_request", "not a sandbox's name"):
            client.sandbox(name)
    assert snapshot(root) == {"file": b"text"}
