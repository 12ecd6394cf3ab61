from datetime import datetime, timedelta, timezone

import pytest
from lab import CA, URL, ask, eventually, plant

import sluice


def test_a_request_id_reaches_receipts(connect, client, box, tmp_path, monkeypatch, fails):
    plant(tmp_path, {"file": b"text"})
    bundle = client.create_bundle(tmp_path / "file").id
    monkeypatch.setenv("SLUICE_REQUEST_ID", "from the variable")
    own = connect()
    with sluice.request_id(box.name):
        placed = own.place_bundle(bundle, [(box.name, "/a"), (box.name, "/b")])
    assert own.sandbox(box.name).mkdir("/after").request_id == "from the variable"
    assert {receipt.id for receipt in client.works(request_id=box.name)} == {receipt.id for receipt in placed}
    for id in ["", "a\nb", "日本", " a", "a" * 129]:
        with fails("invalid_request", "request id"), sluice.request_id(id):
            pass


def test_works_are_listed_with_their_key_and_what_they_wait_for(connect, client, box, fails):
    key = client.create_key(["write"], name="ci")
    own = connect(key=key.secret).sandbox(box.name)
    box.write("/other", "text")
    done = own.mkdir("/made")
    ticket = own.upload_ticket("/later")

    [waiting] = client.works(open=True, sandbox=box.name)
    assert (waiting.id, waiting.key, waiting.key_name) == (ticket.work, key.id, "ci")
    assert (waiting.waiting_for, waiting.progress.client_bytes) == (sluice.WaitingFor("caller", None), 0)
    assert (done.waiting_for, done.progress) == (None, None)
    for filters, expected in [
        ({}, [ticket.work, done.id]),
        ({"state": "done"}, [done.id]),
        ({"kind": "mkdir"}, [done.id]),
        ({"provider": "elsewhere"}, []),
    ]:
        assert [receipt.id for receipt in client.works(key=key.id, **filters)] == expected
    with fails("invalid_request", "not an id"):
        list(client.works(key=key.secret))
    client.cancel(ticket.work)


def test_an_observer_reads_audit_records_and_usage(connect, client, box):
    key = client.create_key(["write"], name="ci")
    own = connect(key=key.secret).sandbox(box.name)
    with sluice.request_id("job 7"):
        written = own.write("/dir/a+b", "text")
    own.write("/other", "more")
    observer = connect(key=client.create_key(["observe"]).secret)
    eventually(lambda: len(list(observer.audit(sandbox=box.name, event="work ended"))) == 2)

    [record] = observer.audit(path="/dir/a+b", key=key.id, event="work ended")
    assert (record.work, record.path, record.request_id) == (written.id, "/dir/a+b", "job 7")
    assert (record.key_name, record.address, record.fields["v"]) == ("ci", "127.0.0.1", 1)
    earlier = record.time.astimezone(timezone(timedelta(hours=9))) - timedelta(minutes=1)
    assert not list(observer.audit(key=key.id, until=earlier))
    [used] = observer.usage("key", sandbox=box.name, since=earlier)
    assert (used.key, used.key_name, used.calls, used.bytes_in, used.bytes_out) == (key.id, "ci", 2, 8, 0)
    assert not list(observer.usage("sandbox", since=datetime.now() + timedelta(minutes=1)))


def test_a_key_has_the_limits_that_it_was_given(connect, client, box, fails):
    limits = {"sandbox": [box.name, "ci-*"], "paths": "/in", "rate_limit": 500, "quota_bytes": 1 << 20}
    limited = connect(key=client.create_key(["write"], **limits).secret)
    own = limited.whoami()
    assert (set(own.sandboxes), own.paths, own.created_by) == ({box.name, "ci-*"}, ("/in",), client.whoami().id)
    assert (own.rate_limit, own.quota_bytes) == (500, 1 << 20)
    with fails("forbidden"):
        limited.sandbox(box.name).write("/out", "text")
    for unlimited in [{"sandbox": []}, {"sandbox": ""}, {"paths": []}, {"rate_limit": 0}, {"quota_bytes": 0}]:
        with fails("invalid_request", "Give None"):
            client.create_key(["read"], **unlimited)


def test_a_key_is_rotated_and_revoked_with_its_descendants(connect, client, fails):
    key = client.create_key(["admin"], sandbox="team-*")
    first = connect(key=key.secret)
    child = first.create_key(["read"], sandbox="team-*")
    rotated = client.rotate_key(key.id)
    second = connect(key=rotated.secret)
    assert first.whoami().id == second.whoami().id == key.id
    assert rotated.grace_ends_at - rotated.rotated_at == timedelta(hours=1)
    client.rotate_key(key.id, grace=0)
    with fails("unauthenticated"):
        second.whoami()
    assert client.revoke_key(key.id, cascade=True).also_revoked == (child.id,)


def test_an_oidc_token_gives_a_key(connect, client, tmp_path, fails):
    plant(tmp_path, {"client.toml": f'url = "{URL}"\nca = """{CA}"""'.encode()})
    token = ask("GET", "/oidc-token?subject=ci:main")
    key = client.login(token + "\n", config_file=tmp_path / "client.toml")
    own = connect(key=key.secret).whoami()
    assert (own.id, own.allow) == (key.id, ("read",))
    assert "ci:main" in own.subject
    with pytest.raises(sluice.AccessError):
        client.login(ask("GET", "/oidc-token?subject=stranger"))


def test_a_provider_is_taken_out_of_service_and_back(client, box, fails):
    [host] = client.providers(name="ho*", state="online")
    assert (host.name, host.online, host.version) == ("host", True, host.hub_version)
    for filters in [{"name": "other"}, {"state": "offline"}, {"pool": "other"}]:
        assert not list(client.providers(**filters))
    with fails("invalid_request", "not a version"):
        list(client.providers(older_than="soon"))
    try:
        assert client.cordon_provider("host").cordoned
        assert not list(box.list())
        assert client.drain_provider("host").state == "draining"
    finally:
        undrained = client.undrain_provider("host")
        client.uncordon_provider("host")
    assert (undrained.state, client.provider("host").state) == ("cordoned", "online")
    assert next(client.audit(event="provider uncordoned")).time > host.enrolled_at
    assert client.admit_provider("host").state == "online"
    with fails("invalid_request", "not a provider's name"):
        client.cordon_provider("host/revoke?")
