import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { Client, PlacementError } from "sluice";
import { Agent, request } from "undici";

import {
  CA,
  client,
  collect,
  CONFIG,
  eventually,
  fails,
  type Fault,
  folder,
  HUB,
  KEY,
  MIB,
  noise,
  plant,
  sha256,
  snapshot,
  tempDir,
  through,
} from "./lab.js";

const LARGE = noise(MIB);
const ZEROS = Buffer.alloc(2 * MIB);

async function behindProxy(...faults: Fault[]) {
  const { url, caFile, report } = await through(client.sandbox("unused"), faults);
  return { proxied: new Client({ url, caFile }), report };
}

test("a local tree is sent once and placed in many", async () => {
  const [one, two, source, copy] = [await folder(), await folder(), tempDir(), tempDir()];
  plant(source, { "dir/large": LARGE, small: "text", secret: "" });
  const want = { dir: "dir", "dir/large": sha256(LARGE), small: "text" };
  const { name } = one.box;
  const { proxied, report } = await behindProxy(
    { match: "^PUT", action: "cut_request", after: MIB / 2 },
    { match: "^GET .*/content", action: "cut_response", after: MIB / 2 },
    { match: "^DELETE /v1/bundles", action: "lose_response" },
  );
  const made = await proxied.createBundle(source, { name, ttlMs: 600_000, exclude: "secret" });
  const bundle = await client.bundle(name);
  assert.deepEqual([made.id, made.files, made.bytes], [bundle.id, 2, MIB + 4]);
  assert.equal(Number(bundle.expiresAt) - Number(bundle.createdAt), 600_000);
  assert.deepEqual((await collect(client.bundles()))[0], bundle);

  const tops = (...names: string[]) => names.map((sandbox) => ({ sandbox, path: "/" }));
  const error = await fails(client.placeBundle(name, tops("nowhere", name, two.box.name)), "partial", "1 of 3");
  assert.ok(error instanceof PlacementError);
  assert.deepEqual(
    error.receipts.map((receipt) => `${receipt.sandbox} ${receipt.error?.code ?? receipt.state}`),
    ["nowhere@host sandbox_not_found", `${name}@host done`, `${two.box.name}@host done`],
  );
  assert.match(JSON.stringify(error), /"state":"failed"/);
  assert.deepEqual([snapshot(one.root), snapshot(two.root)], [want, want]);
  await fails(client.placeBundle(name, tops("nowhere", "elsewhere")), "sandbox_not_found", "2 of 2");

  assert.equal((await proxied.fetchBundle(name, copy)).files, 2);
  assert.deepEqual(snapshot(copy), want);
  assert.deepEqual(await proxied.removeBundle(name), bundle);
  assert.deepEqual((await report()).fired, [1, 1, 1]);
  await fails(client.placeBundle(name, tops(name)), "not_found");
});

test("a call with an idempotency key takes effect once", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(dir, { "a/file": LARGE, "b/file": LARGE });
  const file = join(dir, "a/file");
  const once = { idempotencyKey: `日本 ${randomUUID()}` };
  const aborter = new AbortController();
  const progress = () => {
    aborter.abort();
  };
  await assert.rejects(client.createBundle(file, { ...once, signal: aborter.signal, progress }), {
    name: "AbortError",
  });
  const { id } = await client.createBundle(file, once);
  assert.equal((await client.createBundle(file, once)).id, id);
  await fails(client.createBundle(join(dir, "b/file"), once), "conflict");

  const first = await box.placeBundle(id, "/", once);
  assert.deepEqual(snapshot(root), { file: sha256(LARGE) });
  fs.rmSync(join(root, "file"));
  await client.removeBundle(id);
  assert.deepEqual(await client.placeBundle(id, [{ sandbox: box.name, path: "/" }], once), [first]);
  assert.deepEqual(snapshot(root), {});
});

test("a bundle from a sandbox is verified and decompressed", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(root, { zeros: ZEROS, large: LARGE, ".gitignore": "ignored", ignored: "" });
  const tree = await box.createBundle("/", { gitignore: true });
  const file = await box.createBundle("/zeros");
  assert.ok((await client.bundle(file.id)).size < MIB);
  const { proxied } = await behindProxy({ match: "/content", action: "corrupt_response", after: 20 });
  await fails(proxied.fetchBundle(tree.id, dir), "digest_mismatch");
  assert.equal((await client.fetchBundle(file.id, dir)).bytes, ZEROS.length);
  assert.deepEqual(snapshot(dir), { zeros: sha256(ZEROS) });
  await client.fetchBundle(tree.id, join(dir, "tree"));
  await box.download("/", join(dir, "download"), { gitignore: true });
  const want = { zeros: sha256(ZEROS), large: sha256(LARGE), ".gitignore": "ignored" };
  assert.deepEqual([snapshot(join(dir, "tree")), snapshot(join(dir, "download"))], [want, want]);
});

test("a copy between sandboxes leaves nothing on the hub", async () => {
  const [one, two] = [await folder(), await folder()];
  plant(one.root, { "dir/large": LARGE, "dir/.gitignore": "ignored", "dir/ignored": "" });
  execFileSync("mkfifo", [join(one.root, "dir/fifo")]);
  const source = { sandbox: one.box.name, path: "/dir" };
  const { proxied, report } = await behindProxy();
  const receipt = await proxied.copyBetween(source, { sandbox: two.box.name, path: "/" }, { gitignore: true });
  assert.deepEqual(snapshot(two.root), { large: sha256(LARGE), ".gitignore": "ignored" });
  assert.deepEqual([receipt.sandbox, receipt.skipped.map(({ path }) => path)], [`${two.box.name}@host`, ["fifo"]]);
  assert.doesNotMatch((await report()).requests.join(), /content/);
  // The hub makes no work for this destination, so only the client can remove the bundle.
  await fails(client.copyBetween(source, { sandbox: two.box.name, path: "/.." }), "invalid_path");
  await eventually(async () => !(await collect(client.bundles())).some(({ temporary }) => temporary));
});

const dispatcher = new Agent({ connect: { ca: CA } });

/** Uploads bytes as another program could, and returns the id of their bundle. */
async function keep(content: Buffer, shape: { format: string; zstd?: true } = { format: "tar" }): Promise<string> {
  const inline = { content: content.toString("base64"), sha256: sha256(content) };
  const placement = shape.format === "file" ? { name: "file" } : {};
  const body = JSON.stringify({ request: { kind: "bundle", shape, placement }, inline });
  const headers = { Authorization: `Bearer ${KEY}` };
  const answer = await request(`${HUB}/v1/work`, { method: "POST", headers, body, dispatcher });
  return ((await answer.body.json()) as { id: string }).id;
}

test("another program's bundle is fetched only if it is sound", async () => {
  const [source, dir] = [tempDir(), tempDir()];
  const longName = "日本".repeat(40);
  plant(source, { [longName]: "text" });
  fs.symlinkSync(longName, join(source, `${longName}2`));
  const tar = execFileSync("tar", ["--format=gnu", "-cf", "-", "-C", source, "."]);
  const bomb = execFileSync("zstd", { input: ZEROS });
  plant(dir, { "client.toml": `${CONFIG}\n[limits]\nmax_bytes = ${MIB}\n` });
  const limited = new Client({ configFile: join(dir, "client.toml") });
  const copy = join(dir, "copy");
  for (const [bundle, code, text] of [
    [await keep(gzipSync(tar).subarray(0, -9)), "bad_archive", "gzip"],
    [await keep(bomb.subarray(0, -9)), "bad_archive", "zstd"],
    [await keep(Buffer.concat([bomb, Buffer.from("damaged")])), "bad_archive", "damaged"],
    [await keep(bomb, { format: "file", zstd: true }), "limit_exceeded", "max_bytes"],
  ] as const) {
    await fails(limited.fetchBundle(bundle, copy), code, text);
  }
  assert.deepEqual(fs.readdirSync(dir), ["client.toml"]);
  assert.deepEqual((await limited.fetchBundle(await keep(gzipSync(tar)), copy)).skipped, []);
  assert.deepEqual(snapshot(copy), snapshot(source));
});

test("wrong arguments and an older hub are named", async () => {
  const detail = 'the body is not the JSON that this route takes: unknown field "bundle"';
  const body = JSON.stringify({ code: "invalid_request", detail });
  const headers = { "Content-Type": "application/problem+json" };
  const { proxied } = await behindProxy({ match: "", action: "answer", status: 400, headers, body });
  const top = { sandbox: "a", path: "/" };
  await fails(proxied.bundle("../keys"), "invalid_request", "id or name");
  await fails(proxied.createBundle(tempDir(), { name: "" }), "invalid_request", "id or name");
  await fails(proxied.createBundle(tempDir(), { idempotencyKey: "" }), "invalid_request", "key is empty");
  await fails(proxied.placeBundle("name", []), "invalid_request", "at least one destination");
  await fails(proxied.copyBetween(top, "b:/" as never), "invalid_request", "Give an object");
  await fails(proxied.copyBetween(top, top), "unsupported", "Upgrade the hub");
});
