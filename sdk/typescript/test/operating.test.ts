import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { AccessError, Client, withRequestId, type WorkFilter } from "sluice";

import { ask, CA, client, collect, eventually, fails, folder, HUB, plant, take, tempDir } from "./lab.js";

async function workIds(filter: WorkFilter): Promise<string[]> {
  return (await collect(client.works(filter))).map(({ id }) => id);
}

test("a request id reaches receipts", async () => {
  const { box } = await folder();
  process.env.SLUICE_REQUEST_ID = "from the variable";
  const own = new Client().sandbox(box.name);
  delete process.env.SLUICE_REQUEST_ID;
  const makeTwo = async (id: string) => [await own.mkdir(`/${id}`), await own.write(`/${id}/file`, "text")];
  const [first, second, outside] = await Promise.all([
    withRequestId("first", () => makeTwo("first")),
    withRequestId("second", () => makeTwo("second")),
    makeTwo("outside"),
  ]);
  assert.deepEqual(
    [...first, ...second, ...outside].map(({ requestId }) => requestId),
    ["first", "first", "second", "second", "from the variable", "from the variable"],
  );
  assert.deepEqual(await workIds({ requestId: "first", sandbox: box.name }), first.map(({ id }) => id).reverse());
  for (const id of ["", "a\nb", "日本", " a", "a".repeat(129)]) {
    await fails(() => withRequestId(id, () => client.whoami()), "invalid_request", "request id");
  }
});

test("works are listed with their key and what they wait for", async () => {
  const { box } = await folder();
  const key = await client.createKey(["write"], { name: "ci" });
  const own = new Client({ key: key.secret }).sandbox(box.name);
  await box.write("/other", "text");
  const done = await own.mkdir("/made");
  const ticket = await own.uploadTicket("/later");

  assert.deepEqual(await workIds({ open: true, sandbox: box.name }), [ticket.work]);
  const waiting = await client.receipt(ticket.work);
  assert.deepEqual([waiting.key, waiting.keyName], [key.id, "ci"]);
  assert.deepEqual([waiting.waitingFor?.reason, waiting.progress?.clientBytes], ["caller", 0]);
  assert.deepEqual([done.waitingFor, done.progress], [undefined, undefined]);
  assert.deepEqual(await workIds({ key: key.id }), [ticket.work, done.id]);
  assert.deepEqual(await workIds({ key: key.id, state: "done" }), [done.id]);
  assert.deepEqual(await workIds({ key: key.id, kind: "mkdir" }), [done.id]);
  assert.deepEqual(await workIds({ key: key.id, provider: "elsewhere" }), []);
  await fails(workIds({ key: key.secret }), "invalid_request", "not an id");
  await client.cancel(ticket.work);
});

test("an observer reads audit records and usage", async () => {
  const { box } = await folder();
  const key = await client.createKey(["write"], { name: "ci" });
  const own = new Client({ key: key.secret }).sandbox(box.name);
  const written = await withRequestId("job 7", () => own.write("/dir/a+b", "text"));
  await own.write("/other", "more");
  const observer = new Client({ key: (await client.createKey(["observe"])).secret });
  const event = "work ended";
  await eventually(async () => (await collect(observer.audit({ sandbox: box.name, event }))).length === 2);

  const record = await take(observer.audit({ path: "/dir/a+b", key: key.id, event }));
  assert.deepEqual([record.work, record.path, record.requestId], [written.id, "/dir/a+b", "job 7"]);
  assert.deepEqual([record.keyName, record.address, record.fields.v], ["ci", "127.0.0.1", 1]);
  const earlier = new Date(Number(record.time) - 60_000);
  assert.deepEqual(await collect(observer.audit({ key: key.id, until: earlier })), []);
  const used = await take(observer.usage("key", { sandbox: box.name, since: earlier }));
  assert.deepEqual([used.key, used.keyName, used.calls, used.bytesIn, used.bytesOut], [key.id, "ci", 2, 8, 0]);
  assert.deepEqual(await collect(observer.usage("sandbox", { since: new Date(Date.now() + 60_000) })), []);
  await fails(collect(observer.audit({ since: new Date("soon") })), "invalid_request", "not a valid Date");
});

test("a key has the limits that it was given", async () => {
  const { box } = await folder();
  const limits = { sandbox: ["ci-*", box.name], paths: "/in", rateLimit: 500, quotaBytes: 1 << 20 };
  const limited = new Client({ key: (await client.createKey(["write"], limits)).secret });
  const own = await limited.whoami();
  assert.deepEqual([own.sandboxes, own.paths, own.createdBy], [limits.sandbox, ["/in"], (await client.whoami()).id]);
  assert.deepEqual([own.rateLimit, own.quotaBytes], [500, 1 << 20]);
  await fails(limited.sandbox(box.name).write("/out", "text"), "forbidden");
  for (const unlimited of [{ sandbox: [] }, { sandbox: "" }, { paths: [] }, { rateLimit: 0 }, { quotaBytes: 0 }]) {
    await fails(client.createKey(["read"], unlimited), "invalid_request", "Leave it out");
  }
});

test("a key is rotated, and revoked with its descendants", async () => {
  const key = await client.createKey(["admin"], { sandbox: "team-*" });
  const first = new Client({ key: key.secret });
  const child = await first.createKey(["read"], { sandbox: "team-*" });
  const rotated = await client.rotateKey(key.id);
  const second = new Client({ key: rotated.secret });
  assert.deepEqual([(await first.whoami()).id, (await second.whoami()).id], [key.id, key.id]);
  assert.equal(Number(rotated.graceEndsAt) - Number(rotated.rotatedAt), 3_600_000);
  await client.rotateKey(key.id, { graceMs: 0 });
  await fails(second.whoami(), "unauthenticated");
  assert.deepEqual((await client.revokeKey(key.id, { cascade: true })).alsoRevoked, [child.id]);
});

test("an OIDC token gives a key", async () => {
  const dir = tempDir();
  plant(dir, { "client.toml": `url = "${HUB}"\nca = """${CA}"""` });
  const token = await ask<string>("/oidc-token?subject=ci:main");
  const key = await Client.login(`${token}\n`, { configFile: join(dir, "client.toml") });
  const own = await new Client({ key: key.secret }).whoami();
  assert.deepEqual([own.id, own.allow], [key.id, ["read"]]);
  assert.match(own.subject ?? "", /ci:main/);
  await assert.rejects(Client.login(await ask<string>("/oidc-token?subject=stranger")), AccessError);
});

test("a provider is taken out of service and back", async () => {
  const { box } = await folder();
  const host = await take(client.providers({ name: "ho*", state: "online" }));
  assert.deepEqual([host.name, host.online, host.version], ["host", true, host.hubVersion]);
  for (const filter of [{ name: "other" }, { state: "offline" }, { pool: "other" }]) {
    assert.deepEqual(await collect(client.providers(filter)), []);
  }
  await fails(collect(client.providers({ olderThan: "soon" })), "invalid_request", "not a version");
  try {
    assert.ok((await client.cordonProvider("host")).cordoned);
    assert.deepEqual(await collect(box.list("/")), []);
    assert.equal((await client.drainProvider("host")).state, "draining");
  } finally {
    await client.undrainProvider("host");
    await client.uncordonProvider("host");
  }
  assert.equal((await client.provider("host")).state, "online");
  await take(client.audit({ event: "provider uncordoned" }));
  assert.equal((await client.admitProvider("host")).state, "online");
  await fails(client.cordonProvider("host/revoke?"), "invalid_request", "not a provider's name");
});
