import gzip
import hashlib
import io
import json
import os
import pickle
import ssl
import subprocess
import tarfile
import uuid
from base64 import b64encode
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from lab import CA, CONFIG, KEY, MIB, NOT_UTF8, URL, Proxy, ask, eventually, plant, random_bytes, snapshot

import sluice

LARGE = random_bytes(MIB)


@pytest.fixture
def other():
    return ask("POST", "/folders")


@pytest.fixture
def behind_proxy(connect):
    def make(*faults):
        proxy = Proxy(**ask("POST", "/proxies", json={"faults": faults}))
        return connect(proxy.url, ca_file=proxy.ca_file), proxy

    return make


def test_a_local_tree_is_sent_once_and_placed_in_many(client, behind_proxy, folder, root, other, tmp_path, fails):
    plant(tmp_path / "src", {"dir/large": LARGE, NOT_UTF8: b"text", "secret": b""})
    want = {"dir": None, "dir/large": LARGE, NOT_UTF8: b"text"}
    name = folder["name"]
    proxied, proxy = behind_proxy(
        {"match": "^PUT", "action": "cut_request", "after": MIB // 2},
        {"match": "^GET .*/content", "action": "cut_response", "after": MIB // 2},
        {"match": "^DELETE /v1/bundles", "action": "lose_response"},
    )
    made = proxied.create_bundle(tmp_path / "src", name=name, ttl=600, exclude="secret")
    bundle = client.bundle(name)
    assert (made.id, made.files, made.bytes) == (bundle.id, 2, MIB + 4)
    assert bundle.expires_at - bundle.created_at == timedelta(minutes=10)
    assert bundle in client.bundles()

    with pytest.raises(sluice.PlacementError, match="1 of 3") as caught:
        client.place_bundle(name, [("nowhere", "/"), (name, "/"), (other["name"], "/")])
    failure = pickle.loads(pickle.dumps(caught.value))
    assert (failure.code, failure.receipts[0].error.code) == ("partial", "sandbox_not_found")
    assert [receipt.sandbox for receipt in failure.receipts if not receipt.error] == [
        f"{name}@host",
        f"{other['name']}@host",
    ]
    assert snapshot(root) == snapshot(other["dir"]) == want
    with fails("sandbox_not_found", "2 of 2"):
        client.place_bundle(name, [("nowhere", "/a"), ("nowhere", "/b")])

    assert proxied.fetch_bundle(name, tmp_path / "copy").files == 2
    assert snapshot(tmp_path / "copy") == want
    assert proxied.remove_bundle(name) == bundle
    assert proxy.report()["fired"] == [1, 1, 1]
    with fails("not_found"):
        client.place_bundle(name, [(name, "/")])


def test_a_call_with_an_idempotency_key_takes_effect_once(client, box, root, tmp_path, fails):
    plant(tmp_path, {"a/file": LARGE, "b/file": LARGE})
    key = f"日本 {uuid.uuid4()}"
    with pytest.raises(ZeroDivisionError):
        client.create_bundle(tmp_path / "a/file", idempotency_key=key, progress=lambda *_: 1 / 0)
    id = client.create_bundle(tmp_path / "a/file", idempotency_key=key).id
    assert client.create_bundle(tmp_path / "a/file", idempotency_key=key).id == id
    with fails("conflict"):
        client.create_bundle(tmp_path / "b/file", idempotency_key=key)

    first = box.place_bundle(id, "/", idempotency_key=key)
    assert snapshot(root) == {"file": LARGE}
    (root / "file").unlink()
    client.remove_bundle(id)
    assert client.place_bundle(id, [(box.name, "/")], idempotency_key=key) == [first]
    assert snapshot(root) == {}


def test_a_bundle_from_a_sandbox_is_verified_and_decompressed(client, behind_proxy, box, root, tmp_path):
    plant(root, {"zeros": bytes(2 * MIB), ".gitignore": b"ignored", "ignored": b""})
    tree = box.create_bundle("/", gitignore=True).id
    file = box.create_bundle("/zeros").id
    assert client.bundle(file).size < MIB
    proxied, _ = behind_proxy({"match": "/content", "action": "corrupt_response", "after": 20})
    with pytest.raises(sluice.DigestMismatchError):
        proxied.fetch_bundle(tree, tmp_path)
    assert client.fetch_bundle(file, tmp_path).bytes == 2 * MIB
    assert snapshot(tmp_path) == {"zeros": bytes(2 * MIB)}
    client.fetch_bundle(tree, tmp_path / "tree")
    box.download("/", tmp_path / "download", gitignore=True)
    want = {"zeros": bytes(2 * MIB), ".gitignore": b"ignored"}
    assert snapshot(tmp_path / "tree") == snapshot(tmp_path / "download") == want


def test_a_copy_between_sandboxes_leaves_nothing_on_the_hub(client, behind_proxy, box, root, other, fails):
    plant(root, {"dir/large": LARGE, "dir/.gitignore": b"ignored", "dir/ignored": b""})
    os.mkfifo(root / "dir/fifo")
    proxied, proxy = behind_proxy()
    receipt = proxied.copy_between((box.name, "/dir"), (other["name"], Path("/")), gitignore=True)
    assert snapshot(other["dir"]) == {"large": LARGE, ".gitignore": b"ignored"}
    assert (receipt.sandbox, [skip.path for skip in receipt.skipped]) == (other["name"] + "@host", ["fifo"])
    assert not [request for request in proxy.report()["requests"] if "/content" in request]
    # The hub makes no work for this destination, so only the client can remove the bundle.
    with fails("invalid_path"):
        client.copy_between((box.name, "/dir"), (other["name"], "/.."))
    eventually(lambda: not any(bundle.temporary for bundle in client.bundles()))


def keep(content, **shape):
    """Uploads bytes as another program could, and returns the id of their bundle."""
    inline = {"content": b64encode(content).decode(), "sha256": hashlib.sha256(content).hexdigest()}
    placement = {"name": "file"} if shape["format"] == "file" else {}
    submission = {"request": {"kind": "bundle", "shape": shape, "placement": placement}, "inline": inline}
    with httpx.Client(verify=ssl.create_default_context(cadata=CA), trust_env=False) as http:
        response = http.post(URL + "/v1/work", json=submission, headers={"Authorization": "Bearer " + KEY})
    return response.raise_for_status().json()["id"]


def tar_of(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        tar.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


def test_another_programs_bundle_is_fetched_only_if_it_is_sound(tmp_path, fails):
    plant(tmp_path, {"client.toml": f"{CONFIG}\n[limits]\nmax_bytes = {MIB}\n".encode()})
    copy = tmp_path / "copy"
    bomb = subprocess.check_output(["zstd"], input=bytes(2 * MIB))
    with sluice.Client(config_file=tmp_path / "client.toml") as client:
        for code, bundle in [
            ("bad_archive", keep(gzip.compress(tar_of("../outside")), format="tar")),
            ("bad_archive", keep(gzip.compress(tar_of("file"))[:-9], format="tar")),
            ("bad_archive", keep(tar_of("file")[:512], format="tar")),
            ("bad_archive", keep(bomb[:4] + b"damaged", format="tar")),
            ("limit_exceeded", keep(bomb, format="file", zstd=True)),
        ]:
            with fails(code):
                client.fetch_bundle(bundle, copy)
        assert os.listdir(tmp_path) == ["client.toml"]
        client.fetch_bundle(keep(gzip.compress(tar_of("./" + "long" * 50)), format="tar"), copy)
    assert snapshot(copy) == {"long" * 50: b""}


def test_wrong_arguments_and_an_older_hub_are_named(tmp_path, fails):
    problem = {
        "code": "invalid_request",
        "detail": 'the body is not the JSON that this route takes: unknown field "bundle"',
    }
    answer = {"status": 400, "headers": {"Content-Type": "application/problem+json"}, "body": json.dumps(problem)}
    proxy = Proxy(**ask("POST", "/proxies", json={"faults": [{"match": "", "action": "answer", **answer}]}))
    with sluice.Client(proxy.url, ca_file=proxy.ca_file) as client:
        for text, call in [
            ("id or name", lambda: client.bundle("../keys")),
            ("id or name", lambda: client.create_bundle(tmp_path, name="")),
            ("key is empty", lambda: client.create_bundle(tmp_path, idempotency_key="")),
            ("needs a destination", lambda: client.place_bundle("name", [])),
            ("Give a pair", lambda: client.copy_between(("a", "/"), "b:/")),
        ]:
            with fails("invalid_request", text):
                call()
        with fails("unsupported", "Upgrade the hub"):
            client.copy_between(("a", "/"), ("b", "/"))
