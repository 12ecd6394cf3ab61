import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from anyio.from_thread import start_blocking_portal
from lab import MIB, OnEventLoop, ask, plant, random_bytes

import sluice

# This is more than an upload keeps of a stream, in order to send it again.
CONTENT = random_bytes(MIB) * 30


def refusal(match, seconds, times=1):
    """Returns a fault that answers as the hub's rate limit does."""
    problem = {"code": "busy", "detail": "over its rate limit", "retryable": True, "retry_after": seconds}
    headers = {"Content-Type": "application/problem+json"}
    answer = {"status": 429, "headers": headers, "body": json.dumps(problem)}
    return {"match": match, "action": "answer", "times": times, **answer}


def test_every_kind_of_call_waits_for_the_rate_limit(folder, root, container_name, tmp_path):
    """The hub refuses each request about once, for a second. So all calls run at once, each with a key of its own."""
    plant(root, {"large": CONTENT[:MIB]})

    def upload(client, name):
        client.sandbox(folder["name"]).write(name, iter([CONTENT[:MIB], CONTENT[MIB:]]))
        assert (root / name).read_bytes() == CONTENT

    def download(client, name):
        client.sandbox(folder["name"]).download("/large", tmp_path / name)
        assert (tmp_path / name).read_bytes() == CONTENT[:MIB]

    def change_and_read(client, name):
        box = client.sandbox(folder["name"])
        box.write(name, "text")
        assert box.read(name) == b"text"
        assert next(box.watch("/")).type == "ready"

    def attach(client, name):
        assert client.sandbox(container_name).exec(["cat"], workdir="/", stdin=name).stdout == name.encode()

    def cancel(client, name):
        pieces = client.sandbox(container_name).exec_stream(["sh", "-c", "echo up; sleep 604"], workdir="/")
        next(pieces)
        pieces.close()
        assert [receipt.state for receipt in client.works()] == ["canceled"]

    def run(call, is_blocking):
        secret = admin.create_key(["read", "write", "exec"], rate_limit=1).secret
        client = sluice.Client(key=secret) if is_blocking else OnEventLoop(portal, sluice.AsyncClient(key=secret))
        try:
            ask("POST", "/keys/exhaust", json={"secret": secret})
            call(client, f"{call.__name__}-{is_blocking}")
        finally:
            client.close()

    calls = [upload, download, change_and_read, attach, cancel]
    with sluice.Client() as admin, start_blocking_portal() as portal, ThreadPoolExecutor(2 * len(calls)) as pool:
        runs = {(call.__name__, kind): pool.submit(run, call, kind) for call in calls for kind in (True, False)}
        failures = {name: repr(future.exception()) for name, future in runs.items() if future.exception()}
    assert not failures


def test_a_wait_that_is_too_long_is_an_error_that_has_changed_nothing(box, through, fails):
    proxied, proxy = through(box, refusal("^POST", 31, times=2))
    with fails("busy", "rate limit") as caught:
        proxied.write("/file", "text")
    assert isinstance(caught.value, sluice.UnavailableError)
    assert (caught.value.retryable, proxy.report()["requests"]) == (True, ["POST /v1/work"])


def test_a_change_that_was_sent_before_the_refusal_is_in_doubt(box, through, fails):
    proxied, _ = through(box, {"match": "^POST", "action": "lose_response"}, refusal("^POST", 31))
    with fails("outcome_unknown", "rate limit"):
        proxied.write("/file", "text")


@pytest.mark.parametrize("connect", ["blocking"], indirect=True)
def test_an_interrupted_wait_does_not_start_the_command(container, through, monkeypatch):
    def press_ctrl_c(seconds):
        assert 5 <= seconds < 6
        raise KeyboardInterrupt

    proxied, proxy = through(container, refusal("^POST", 5))
    monkeypatch.setattr(time, "sleep", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        proxied.exec(["true"], workdir="/")
    assert proxy.report()["requests"] == ["POST /v1/work"]
