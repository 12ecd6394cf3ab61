import asyncio
import inspect
import os
import pickle
import ssl
import subprocess
import sys

import httpx
import pytest
from lab import CA, KEY, MIB, URL, Proxy, ask, plant, random_bytes, snapshot

import sluice


@pytest.fixture
def no_config(monkeypatch, tmp_path):
    monkeypatch.delenv("SLUICE_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def key_id(*args, **kwargs):
    with sluice.Client(*args, **kwargs) as client:
        return client.whoami().id


@pytest.mark.usefixtures("no_config")
def test_the_config_is_found_as_the_command_finds_it(monkeypatch, tmp_path, fails):
    with fails("invalid_request", "no hub is configured"):
        key_id()
    indented = CA.replace("\n", "\n  ")
    saved = f'\ufeffurl = " {URL}/ "  \nkey = "{KEY} "\nca = """\n{indented}"""\nwait = "1m30s"\nno_progress = 20\n'
    plant(tmp_path, {"sluice/client.toml": saved.replace("\n", "\r\n").encode(), "ca.pem": ("\ufeff" + CA).encode()})
    with sluice.Client() as client:
        admin = client.whoami()
        other = client.create_key(["read"])
    monkeypatch.setenv("SLUICE_KEY", other.secret + "\n")
    assert (key_id(), key_id(key=KEY), key_id(config_file=tmp_path / "sluice/client.toml")) == (
        other.id,
        admin.id,
        admin.id,
    )
    with fails("unauthenticated", "no key is set"):
        key_id(key="")

    (tmp_path / "sluice/client.toml").unlink()
    monkeypatch.setenv("SLUICE_URL", URL)
    with fails("unauthenticated", "is not trusted"):
        key_id()
    monkeypatch.setenv("SLUICE_CA_FILE", str(tmp_path / "ca.pem"))
    assert key_id() == other.id


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"url = https://hub", "line 1"),
        (b'url = "http://hub"', "no plaintext mode"),
        (b"url = 5", "url: it is not text"),
        (b'urll = "https://hub"', "unknown key 'urll'"),
        (b'wait = "soon"', "wait: 'soon' is not a duration"),
        (b'[limits]\nmax_bytes = "1,5GiB"', "limits: max_bytes: '1,5GiB' is not a size"),
        (b'url = "https://hub"\nkey = "k"\nca = "none"', "not a certificate"),
        ('url = "https://hub"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, fails, content, text):
    plant(tmp_path, {"client.toml": content})
    with fails("invalid_request", text):
        sluice.Client(config_file=tmp_path / "client.toml")


def test_a_ca_belongs_to_its_client_alone(fails):
    proxy = Proxy(**ask("POST", "/proxies", json={}))
    assert key_id(proxy.url, ca_file=proxy.ca_file) == key_id()
    with fails("unauthenticated", "The key was not sent"):
        key_id(proxy.url)


def test_keys_are_made_listed_and_revoked(connect, client, box, fails):
    key = client.create_key("read", sandbox=box.name, name="ci + 日本", ttl=60)
    limited = connect(key=key.secret)
    assert (limited.whoami().allow, limited.whoami().name) == (("read",), "ci + 日本")
    assert [sandbox.name for sandbox in limited.sandboxes()] == [box.name]
    assert key.id in [listed.id for listed in client.keys()]  # noqa: SIM118 (A client is no dict.)
    assert key.secret not in repr(key)
    with pytest.raises(sluice.AccessError):
        limited.sandbox(box.name).write("/file", "text")
    with fails("invalid_request", "not an id") as caught:
        client.revoke_key(key.secret)
    assert key.secret not in str(caught.value)
    assert client.revoke_key(key.id).revoked_at
    with fails("unauthenticated"):
        limited.whoami()


def test_tickets_work_without_a_key(client, box, root):
    with httpx.Client(verify=ssl.create_default_context(cadata=CA), trust_env=False) as anyone:
        ticket = box.upload_ticket("/a b+#", max_bytes=10, ttl=60)
        assert anyone.put(ticket.link, content=bytes(11)).status_code == 413
        assert anyone.put(ticket.link, content=b"text").status_code == 200
        assert (client.wait(ticket.work).bytes, snapshot(root)) == (4, {"a b+#": b"text"})
        ticket = box.download_ticket("/a b+#", reusable=True)
        assert anyone.get(ticket.link).content == anyone.get(ticket.link).content == b"text"
        client.cancel(ticket.work)
        assert anyone.get(ticket.link).status_code == 404


def test_errors_are_typed_and_can_cross_processes(client, box):
    with pytest.raises(sluice.SandboxNotFoundError):
        client.sandbox("nowhere").stat("/")
    with pytest.raises(sluice.NotFoundError) as caught:
        box.remove("/nowhere")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.receipt.state) == (sluice.NotFoundError, str(caught.value), "failed")


def test_a_hub_that_is_not_there_is_worth_retrying(connect):
    with pytest.raises(sluice.UnavailableError) as caught:
        connect("https://127.0.0.1:1").sandbox("box").write("/file", "text")
    assert (caught.value.code, caught.value.retryable) == ("hub_unreachable", True)
    assert "SLUICE_URL" in caught.value.remedy


@pytest.mark.parametrize("name", ["Client", "Sandbox", "Process"])
def test_both_clients_have_the_same_documented_methods(name):
    def methods(cls):
        members = inspect.getmembers(cls, inspect.isfunction)
        public = [(name, method) for name, method in members if name[0] != "_"]
        return {name: (inspect.signature(method).parameters, method.__doc__) for name, method in public}

    blocking = methods(getattr(sluice, name))
    assert blocking == methods(getattr(sluice, "Async" + name))
    assert all(docstring for _, docstring in blocking.values())


def test_help_shows_the_results_of_the_blocking_client():
    methods = (sluice.Sandbox.list, sluice.Sandbox.start, sluice.Sandbox.read)
    results = [inspect.signature(method).return_annotation for method in methods]
    assert results == ["Generator[Entry, None, None]", "Process", "bytes"]


def test_the_blocking_client_works_inside_a_running_loop(folder):
    async def as_in_a_notebook():
        with sluice.Client() as client:
            box = client.sandbox(folder["name"])
            box.write("/file", random_bytes(MIB))
            return [entry.size for entry in box.list()]

    assert asyncio.run(as_in_a_notebook()) == [MIB]


def test_a_canceled_transfer_leaves_nothing(folder, root, tmp_path):
    plant(root, {"large": random_bytes(20 * MIB)})

    async def cancel_both():
        async with sluice.AsyncClient() as client:
            box = client.sandbox(folder["name"])
            for transfer, arguments in [
                (box.download, ("/", tmp_path)),
                (box.write, ("/copy", box.read_stream("/large"))),
            ]:
                task = asyncio.create_task(transfer(*arguments, progress=lambda *_: asyncio.current_task().cancel()))
                with pytest.raises(asyncio.CancelledError):
                    await task
            await arguments[1].aclose()
            await box.write("/whole", box.read_stream("/large"))

    asyncio.run(cancel_both())
    assert (os.listdir(tmp_path), sorted(os.listdir(root))) == ([], ["large", "whole"])
    assert (root / "whole").read_bytes() == random_bytes(20 * MIB)


def test_a_forked_process_has_connections_of_its_own(folder, root):
    plant(root, {str(i): b"%d" % i for i in range(4)})
    script = f"""
import multiprocessing, sluice
box = sluice.Client().sandbox({folder["name"]!r})
def reads_its_own(i):
    return all(box.read(f"/{{i}}") == b"%d" % i for _ in range(20))
def shares_connections(_):
    box.stat("/")
    return box._core._hub.runtime._http is parents
box.stat("/")
parents = box._core._hub.runtime._http
with multiprocessing.get_context("fork").Pool(4) as pool:
    print(all(pool.map(reads_its_own, range(4))), any(pool.map(shares_connections, range(4))))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_proxy_variables_are_read_as_the_command_reads_them(monkeypatch, fails):
    monkeypatch.setenv("no_proxy", "[::1],fd00::/8")
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:1")
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    assert key_id()
    with fails("hub_unreachable", "refused"):
        key_id("https://hub.invalid")


def test_closing_a_client_ends_its_commands(container_name, fails):
    async def leave_a_loop():
        async with sluice.AsyncClient() as client:
            pieces = client.sandbox(container_name).exec_stream(["sh", "-c", "echo up; sleep 603"])
            await anext(pieces)
        await pieces.aclose()
        with fails("invalid_request", "closed"):
            await client.whoami()

    asyncio.run(leave_a_loop())
    with sluice.Client() as client:
        assert not [receipt for receipt in client.sandbox(container_name).commands() if "603" in receipt.args[-1]]
