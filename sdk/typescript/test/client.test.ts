import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test, type TestContext } from "node:test";
import { inspect, promisify } from "node:util";

import { AccessError, Client, type ClientOptions, NotFoundError, SandboxNotFoundError, UnavailableError } from "sluice";

import { CA, client, collect, container, fails, folder, HUB, KEY, plant, tempDir, through } from "./lab.js";

async function keyId(options?: ClientOptions): Promise<string> {
  await using own = new Client(options);
  return (await own.whoami()).id;
}

function restoreVariablesAfter(t: TestContext): void {
  const saved = process.env;
  process.env = { ...saved };
  t.after(() => {
    process.env = saved;
  });
}

test("the config is found as the command finds it", async (t) => {
  const dir = tempDir();
  const configFile = join(dir, "sluice/client.toml");
  restoreVariablesAfter(t);
  delete process.env.SLUICE_CONFIG;
  process.env.XDG_CONFIG_HOME = dir;
  await fails(keyId(), "invalid_request", "no hub is configured");

  const indented = CA.replaceAll("\n", "\n  ");
  const durations = 'wait = "1m30s"\nno_progress = 20\n';
  const saved = `\ufeffurl = " ${HUB}/ "  \nkey = "${KEY} "\nca = """\n${indented}"""\n${durations}`;
  plant(dir, { "sluice/client.toml": saved.replaceAll("\n", "\r\n"), "ca.pem": `\ufeff${CA}` });
  const admin = await keyId();
  const other = await client.createKey(["read"]);
  process.env.SLUICE_KEY = `${other.secret}\n`;
  assert.deepEqual([await keyId(), await keyId({ key: KEY }), await keyId({ configFile })], [other.id, admin, admin]);
  await fails(keyId({ key: "" }), "unauthenticated", "no key is set");

  rmSync(configFile);
  process.env.SLUICE_URL = HUB;
  await fails(keyId(), "unauthenticated", "is not trusted");
  process.env.SLUICE_CA_FILE = join(dir, "ca.pem");
  assert.equal(await keyId(), other.id);
});

test("a bad config is explained, and its key is not shown", async () => {
  const dir = tempDir();
  for (const [content, text] of [
    ['key = "hush"\nurl = https://hub', "line 2"],
    ['url = "http://hub"', "no plaintext mode"],
    ["url = 5", "url is not text"],
    ['urll = "https://hub"', 'unknown key "urll"'],
    ['wait = "soon"', 'wait is "soon", which is not a duration'],
    ['[limits]\nmax_bytes = "1,5GiB"', 'limits.max_bytes is "1,5GiB", which is not a size'],
    ['url = "https://hub"\nkey = "k"\nca = "none"', "not a certificate"],
    [Buffer.from('\ufeffurl = "https://hub"', "utf16le"), "saved as UTF-8"],
  ] as const) {
    plant(dir, { "client.toml": content });
    const error = await fails(keyId({ configFile: join(dir, "client.toml") }), "invalid_request", text);
    assert.doesNotMatch(inspect(error), /hush/);
  }
});

test("a CA belongs to its client alone", async () => {
  const { url, caFile } = await through((await folder()).box, []);
  assert.equal(await keyId({ url, caFile }), await keyId());
  await fails(keyId({ url }), "unauthenticated", "The key was not sent");
});

test("requests and a command's input go through HTTPS_PROXY, and an idle client lets Node exit", async (t) => {
  const tunnels: (string | undefined)[] = [];
  const hub = new URL(HUB);
  const proxy = createServer().on("connect", (request, socket) => {
    tunnels.push(request.url);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, connect(Number(hub.port), hub.hostname), socket, () => undefined);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  const address = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const env = { SLUICE_CONFIG: process.env.SLUICE_CONFIG, HTTPS_PROXY: address };
  const script = `
    import { Client } from "sluice";
    const box = new Client().sandbox(process.argv[1]);
    console.log(String((await box.exec(["cat"], { stdin: "hello" })).stdout));
    await box.read("/etc/passwd");
    setTimeout(() => console.log("still running"), 1000).unref();`;
  const args = ["--input-type=module", "--eval", script, (await container("busy")).name];
  const printed = await promisify(execFile)(process.execPath, args, { env });
  assert.deepEqual({ ...printed }, { stdout: "hello\n", stderr: "" });
  // The WebSocket takes one connection for itself.
  assert.deepEqual(tunnels.slice(0, 2), [hub.host, hub.host]);
});

test("keys are made, listed and revoked", async () => {
  const { box } = await folder();
  const key = await client.createKey(["read"], { sandbox: box.name, name: "ci + 日本", ttlMs: 60_000 });
  const limited = new Client({ key: key.secret });
  const own = await limited.whoami();
  assert.deepEqual(
    [own.allow, own.name, Number(own.expiresAt) - Number(own.createdAt)],
    [["read"], "ci + 日本", 60_000],
  );
  assert.deepEqual(
    (await collect(limited.sandboxes())).map(({ name }) => name),
    [box.name],
  );
  assert.ok((await collect(client.keys())).some(({ id }) => id === key.id));
  assert.ok(!inspect([limited, limited.sandbox("a")], { depth: 9, showHidden: true }).includes(key.secret));
  await assert.rejects(limited.sandbox(box.name).write("/file", "text"), AccessError);
  const error = await fails(client.revokeKey(key.secret), "invalid_request", "not an id");
  assert.ok(!String(error).includes(key.secret));
  assert.ok((await client.revokeKey(key.id)).revokedAt);
  await fails(limited.whoami(), "unauthenticated");
  await fails(limited.sandbox(box.name).write("/file", ["text"]), "unauthenticated");
});

test("errors are typed, and can be logged as JSON", async () => {
  const { box } = await folder();
  await assert.rejects(client.sandbox("nowhere").stat("/"), SandboxNotFoundError);
  const error = await fails(box.remove("/nowhere"), "not_found");
  assert.ok(error instanceof NotFoundError);
  assert.match(JSON.stringify(error), /"state":"failed"/);
  assert.equal((await client.receipt(error.receipt?.id ?? "")).error?.code, "not_found");
});

test("a hub that is not there is worth retrying, and a closed client is not", async () => {
  const gone = createServer().listen(0, "127.0.0.1");
  await once(gone, "listening");
  const url = `https://127.0.0.1:${(gone.address() as AddressInfo).port}`;
  await once(gone.close(), "close");
  const absent = new Client({ url });
  const error = await fails(absent.sandbox("box").write("/file", "text"), "hub_unreachable", "SLUICE_URL");
  assert.ok(error instanceof UnavailableError && error.retryable);
  await absent.close();
  await fails(absent.whoami(), "canceled", "closed");
});
