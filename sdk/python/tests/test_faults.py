"""Each test checks that its fault happened, so that none can pass on a quiet connection."""

import json
import os
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from lab import MIB, ask, plant, random_bytes, snapshot

import sluice

SIZE = 48 * MIB
CONTENT = random_bytes(SIZE)
CUTS = [10 * MIB, 25 * MIB, 45 * MIB]


@pytest.mark.parametrize("source", ["file", "directory", "chunks"])
def test_an_upload_resumes(box, root, tmp_path, through, source):
    plant(tmp_path, {"file": CONTENT})
    proxied, proxy = through(box, cuts=CUTS)
    if source == "chunks":
        proxied.write("/file", (CONTENT[start : start + 9999] for start in range(0, SIZE, 9999)))
    else:
        proxied.upload(tmp_path / "file" if source == "file" else tmp_path, "/")
    assert snapshot(root) == {"file": CONTENT}
    assert proxy.report()["cuts"] == len(CUTS)
    assert proxy.report()["resumed"] > 0


@pytest.mark.parametrize("way", ["file", "directory", "read"])
def test_a_download_resumes(box, root, tmp_path, through, way):
    plant(root, {"file": CONTENT})
    proxied, proxy = through(box, cuts=CUTS)
    if way == "read":
        (tmp_path / "file").write_bytes(proxied.read("/file"))
    else:
        proxied.download("/file" if way == "file" else "/", tmp_path)
    assert snapshot(tmp_path) == {"file": CONTENT}
    assert proxy.report()["cuts"] == len(CUTS)
    assert proxy.report()["resumed"] > 0


def test_an_upload_outlasts_a_killed_hub(box, root):
    restarts = []

    def restart_once(done, total):
        if done > 40 * MIB and not restarts:
            restarts.append(ask("POST", "/hub/restart"))

    box.write("/file", CONTENT, progress=restart_once)
    assert (len(restarts), snapshot(root)) == (1, {"file": CONTENT})


def test_a_part_resumes(box, root, through):
    plant(root, {"file": CONTENT[: 4 * MIB]})
    proxied, proxy = through(box, {"match": "/file", "action": "cut_response", "after": MIB})
    assert proxied.read("/file", offset=5, length=3 * MIB) == CONTENT[5 : 3 * MIB + 5]
    assert proxy.report()["fired"] == [1]


def test_two_versions_of_a_file_are_never_joined(box, root, through, fails):
    plant(root, {"file": CONTENT[: 4 * MIB]})
    proxied, _ = through(box, {"match": "/file", "action": "cut_response", "after": MIB})
    chunks = proxied.read_stream("/file")
    next(chunks)
    box.write("/file", CONTENT[1 : 4 * MIB])
    with fails("source_changed"):
        list(chunks)


def test_a_changed_byte_is_noticed_in_both_directions(box, root, tmp_path, through):
    plant(root, {"small": CONTENT[:5000], "dir/large": CONTENT[: 17 * MIB]})
    before = snapshot(root)
    proxied, _ = through(
        box,
        {"match": "^PUT", "action": "corrupt_request", "after": 1000},
        {"match": "^GET .*/(file|content)", "action": "corrupt_response", "after": 3000, "times": 99},
    )
    for call in (
        lambda: proxied.write("/new", CONTENT[:MIB]),
        lambda: proxied.read("/small"),
        lambda: proxied.read("/dir/large"),
        lambda: proxied.read("/dir/large", offset=1, length=4000),
        lambda: proxied.read("/dir/large", offset=1, length=MIB),
        lambda: proxied.read("/dir/large", tail=99),
        lambda: proxied.download("/dir/large", tmp_path),
        lambda: proxied.download("/dir", tmp_path),
    ):
        with pytest.raises(sluice.DigestMismatchError):
            call()
    assert (snapshot(root), os.listdir(tmp_path)) == (before, [])


def test_a_change_whose_answer_is_lost_happens_once(box, root, through):
    routes = ["^POST /v1/work$", "/seal", "/move", "^DELETE .*/file"]
    proxied, proxy = through(box, *({"match": route, "action": "lose_response"} for route in routes))
    proxied.write("/a", "text", create=True)
    proxied.write("/large", CONTENT[:MIB], create=True)
    proxied.move("/a", "/b")
    proxied.remove("/large")
    assert (snapshot(root), proxy.report()["fired"]) == ({"b": b"text"}, [1, 1, 1, 1])


def test_a_gateway_in_trouble_is_waited_for(box, through):
    answers = [{"status": status, "body": '{"code": "gateway"}'} for status in (500, 502, 524, 429)]
    proxied, proxy = through(box, *({"match": "", "action": "answer", **answer} for answer in answers))
    assert proxied.write("/file", "text").state == "done"
    assert proxy.report()["fired"] == [1, 1, 1, 1]


def test_a_watch_says_that_a_cut_may_have_hidden_changes(box, through):
    proxied, _ = through(box, {"match": "/watch", "action": "cut_response", "after": len('{"event":"ready"}\n')})
    with closing(proxied.watch("/")) as events:
        assert [next(events).type, next(events).type] == ["ready", "overflow"]


def test_a_newer_hub_may_add_fields_and_codes(box, through):
    problem = {"code": "on_fire", "detail": "it burns", "remedy": "Wait.", "retryable": True, "since": 1}
    headers = {"Content-Type": "application/problem+json"}
    proxied, _ = through(
        box,
        {"match": "/mkdir", "action": "answer", "status": 418, "headers": headers, "body": json.dumps(problem)},
        {"match": "", "action": "add_fields", "times": 99},
    )
    proxied.write("/file", "text")
    assert (proxied.stat("/file"), proxied.info()) == (box.stat("/file"), box.info())
    assert (list(proxied.list()), proxied.search("t")) == (list(box.list()), box.search("t"))
    with pytest.raises(sluice.SluiceError) as caught:
        proxied.mkdir("/dir")
    assert (caught.value.code, caught.value.remedy, caught.value.retryable) == ("on_fire", "Wait.", True)


def test_a_server_that_is_no_hub_is_named(box, through, fails):
    proxied, proxy = through(box, {"match": "", "action": "answer", "status": 200, "body": "<html>", "times": 2})
    for call in (proxied.stat, proxied.read):
        with fails("invalid_request", proxy.url):
            call("/file")


def test_a_command_runs_once_and_loses_no_output(container, through):
    proxied, proxy = through(
        container,
        {"match": "^POST /v1/work$", "action": "lose_response"},
        {"match": "/output", "action": "cut_response", "after": 200_000, "times": 2},
    )
    result = proxied.exec(["sh", "-c", f"echo ran >>{proxy.id}; seq 100000; cat {proxy.id} >&2"])
    assert result.stdout.decode().split() == [str(i + 1) for i in range(100_000)]
    assert (result.stderr, proxy.report()["fired"]) == (b"ran\n", [1, 2])


def test_input_and_output_cross_cuts_exactly(container, through):
    proxied, proxy = through(container, cuts=[MIB, 5 * MIB, 12 * MIB])
    assert proxied.exec(["cat"], stdin=CONTENT[: 8 * MIB]).stdout == CONTENT[: 8 * MIB]
    assert proxy.report()["cuts"] == 3


def test_repeated_input_reaches_a_process_once(container, through):
    proxied, proxy = through(container, {"match": "/input", "action": "lose_response", "times": 2})
    process = proxied.start(["wc", "-c"], interactive=True)
    process.write(CONTENT[:MIB])
    process.close_stdin()
    assert b"".join(piece.data for piece in process.output()) == b"%d\n" % MIB
    assert proxy.report()["fired"] == [2]


@pytest.fixture
def fast_clock(monkeypatch):
    """Makes any pause between two attempts look longer than the longest outage that a call waits for."""
    monkeypatch.setattr(sluice._retry, "time", SimpleNamespace(monotonic=lambda: time.monotonic() * 1e6))


GATEWAY_TIMEOUT = {"action": "answer", "status": 504}
NOTHING_YET = {"action": "answer", "status": 204}
CUT_WHILE_SILENT = {
    "action": "answer",
    "status": 200,
    "headers": {"Content-Length": "1", "Sluice-Shape": '{"format":"file"}'},
}


@pytest.mark.usefixtures("fast_clock")
@pytest.mark.parametrize("answers", [[GATEWAY_TIMEOUT, NOTHING_YET, GATEWAY_TIMEOUT], [CUT_WHILE_SILENT] * 2])
def test_failures_of_a_silent_download_are_separate_outages(box, root, tmp_path, through, answers):
    plant(root, {"file": CONTENT[:MIB]})
    proxied, proxy = through(box, *({"match": "^GET .*/content", **answer} for answer in answers))
    proxied.download("/file", tmp_path)
    assert snapshot(tmp_path) == {"file": CONTENT[:MIB]}
    assert proxy.report()["fired"] == [1] * len(answers)


@pytest.mark.usefixtures("fast_clock")
def test_cuts_of_a_silent_watch_are_separate_outages(box, through):
    proxied, proxy = through(box, {"match": "/watch", "times": 2, **CUT_WHILE_SILENT})
    with closing(proxied.watch("/")) as events:
        assert next(events).type == "ready"
    assert proxy.report()["fired"] == [2]


@pytest.mark.usefixtures("fast_clock")
def test_a_hub_that_answers_short_polls_is_not_down(container, through):
    proxied, proxy = through(container, {"match": "wait=20", "times": 99, **GATEWAY_TIMEOUT})
    assert proxied.start(["sleep", "2"]).wait().code == 0
    assert proxy.report()["fired"][0] > 0
