/** Each test checks that its fault happened, so that none can pass on a quiet connection. */
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test, type TestContext } from "node:test";

import { DigestMismatchError, type Sandbox } from "sluice";

import {
  ask,
  brief,
  collect,
  container,
  fails,
  folder,
  MIB,
  noise,
  plant,
  snapshot,
  take,
  tempDir,
  through,
} from "./lab.js";

const SIZE = 48 * MIB;
const CONTENT = noise(SIZE);
const WHOLE = { file: brief(CONTENT) };
const CUTS = [10 * MIB, 25 * MIB, 45 * MIB];
const { box: full, root: fullRoot } = await folder();
plant(fullRoot, { file: CONTENT });

function* pieces() {
  for (let offset = 0; offset < SIZE; offset += 99_999) {
    yield CONTENT.subarray(offset, offset + 99_999);
  }
}

async function acrossCuts(box: Sandbox, transfer: (proxied: Sandbox) => Promise<unknown>): Promise<void> {
  const { proxied, report } = await through(box, [], CUTS);
  await transfer(proxied);
  const { cuts, resumed } = await report();
  assert.equal(cuts, CUTS.length);
  assert.ok(resumed > 0, "each request started over");
}

for (const [name, transfer] of Object.entries({
  "a directory": (box: Sandbox) => box.upload(fullRoot, "/"),
  "a stream": (box: Sandbox) => box.write("/file", pieces()),
})) {
  test(`the upload of ${name} resumes`, async () => {
    const { box, root } = await folder();
    await acrossCuts(box, transfer);
    assert.deepEqual(snapshot(root), WHOLE);
  });
}

for (const [name, transfer] of Object.entries({
  "a directory": (box: Sandbox, dir: string) => box.download("/", dir),
  "a stream": (box: Sandbox, dir: string) => writeFile(join(dir, "file"), box.readStream("/file")),
})) {
  test(`the download of ${name} resumes`, async () => {
    const dir = tempDir();
    await acrossCuts(full, (proxied) => transfer(proxied, dir));
    assert.deepEqual(snapshot(dir), WHOLE);
  });
}

test("an upload outlasts a killed hub", async () => {
  const { box, root } = await folder();
  let restart: Promise<unknown> | undefined;
  const progress = (done: number) => {
    if (done > 36 * MIB) {
      restart ??= ask("/hub/restart", {});
    }
  };
  await box.upload(join(fullRoot, "file"), "/", { progress });
  assert.ok(await restart);
  assert.deepEqual(snapshot(root), WHOLE);
});

test("a part resumes", async () => {
  const { proxied, report } = await through(full, [{ match: "/file", action: "cut_response", after: MIB }]);
  assert.equal(
    brief(await proxied.read("/file", { offset: 5, length: 3 * MIB })),
    brief(CONTENT.subarray(5, 3 * MIB + 5)),
  );
  assert.deepEqual((await report()).fired, [1]);
});

test("a download starts over when its host does", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(root, { file: CONTENT.subarray(0, 4 * MIB) });
  const { proxied, report } = await through(box, [
    { match: "^GET .*/content", action: "cut_response", after: 3 * MIB },
    { match: "generation=", action: "answer", status: 412 },
  ]);
  await proxied.download("/file", dir);
  const { fired, requests } = await report();
  assert.deepEqual([snapshot(dir), fired], [snapshot(root), [1, 1]]);
  assert.match(requests.findLast((request) => request.includes("offset=")) ?? "", /offset=0&/);
});

test("two versions of a file are never joined", async () => {
  const { box, root } = await folder();
  plant(root, { file: CONTENT.subarray(0, 4 * MIB) });
  const { proxied } = await through(box, [{ match: "/file", action: "cut_response", after: 2 * MIB }]);
  const chunks = proxied.readStream("/file");
  await take(chunks);
  await box.write("/file", CONTENT.subarray(1, 4 * MIB));
  await fails(collect(chunks), "source_changed");
});

test("a changed byte is noticed in both directions", async (t) => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(root, { small: CONTENT.subarray(0, 5000), "dir/medium": CONTENT.subarray(0, MIB) });
  plant(root, { large: CONTENT.subarray(0, 17 * MIB) });
  const before = snapshot(root);
  const { proxied } = await through(box, [
    { match: "^PUT", action: "corrupt_request", after: 1000 },
    { match: "^POST /v1/work$", action: "corrupt_request", after: 3000, times: 2 },
    { match: "^GET .*/(file|content)", action: "corrupt_response", after: 3000, times: 99 },
  ]);
  for (const [name, call] of Object.entries({
    write: () => proxied.write("/new", CONTENT.subarray(0, MIB)),
    // In base64 these bytes are all "B", which the proxy turns into a valid "C".
    "small write": () => proxied.write("/new", Buffer.from("B".repeat(8000), "base64")),
    "small read": () => proxied.read("/small"),
    "large read": () => proxied.read("/large"),
    "small range": () => proxied.read("/large", { offset: 1, length: 4000 }),
    "large range": () => proxied.read("/large", { offset: 1, length: MIB }),
    tail: () => proxied.read("/large", { tail: 99 }),
    "download of a file": () => proxied.download("/dir/medium", dir),
    "download of a directory": () => proxied.download("/dir", dir),
  })) {
    await t.test(name, () => assert.rejects(call(), DigestMismatchError));
  }
  assert.deepEqual([snapshot(root), snapshot(dir)], [before, {}]);
});

test("a change whose answer is lost happens once", async () => {
  const { box, root } = await folder();
  const routes = ["^POST /v1/work$", "/seal", "/move", "^DELETE .*/file"];
  const { proxied, report } = await through(
    box,
    routes.map((match) => ({ match, action: "lose_response" })),
  );
  await proxied.write("/a", "text", { create: true });
  await proxied.write("/large", CONTENT.subarray(0, MIB), { create: true });
  await proxied.move("/a", "/b");
  await proxied.remove("/large");
  assert.deepEqual([snapshot(root), (await report()).fired], [{ b: "text" }, [1, 1, 1, 1]]);
});

test("a gateway in trouble is waited for, until the call is aborted", async () => {
  const { box } = await folder();
  const answer = { action: "answer", body: '{"code": "gateway"}' };
  const { proxied, report } = await through(box, [
    ...[500, 502, 524, 429].map((status) => ({ match: "/work", status, ...answer })),
    { match: "/stat", status: 503, headers: { "Retry-After": "15" }, ...answer },
  ]);
  assert.equal((await proxied.write("/file", "text")).state, "done");
  await assert.rejects(proxied.stat("/file", { signal: AbortSignal.timeout(100) }), { name: "TimeoutError" });
  assert.deepEqual((await report()).fired.slice(0, 4), [1, 1, 1, 1]);
});

test("a watch says that a cut may have hidden changes", async () => {
  const { box, root } = await folder();
  const { proxied } = await through(box, [
    { match: "/watch", action: "cut_response", after: '{"event":"ready"}\n{'.length },
  ]);
  const events = proxied.watch("/");
  assert.equal((await take(events)).type, "ready");
  plant(root, { file: "" });
  assert.equal((await take(events)).type, "overflow");
  await events.return();
});

test("a newer hub may add fields and codes", async () => {
  const { box } = await folder();
  const body = JSON.stringify({ code: "on_fire", detail: "it burns", remedy: "Wait.", retryable: true, since: 1 });
  const { proxied } = await through(box, [
    { match: "/mkdir", action: "answer", status: 418, headers: { "Content-Type": "application/problem+json" }, body },
    { match: "", action: "add_fields", times: 99 },
  ]);
  await proxied.write("/file", "text");
  const answersOf = (sandbox: Sandbox) =>
    Promise.all([sandbox.stat("/file"), sandbox.info(), collect(sandbox.list()), sandbox.search("t")]);
  assert.deepEqual(await answersOf(proxied), await answersOf(box));
  await assert.rejects(proxied.mkdir("/dir"), {
    name: "SluiceError",
    code: "on_fire",
    remedy: "Wait.",
    retryable: true,
  });
});

test("a server that is no hub is named, and its redirect is not followed", async () => {
  const { proxied, url, report } = await through(full, [
    { match: "", action: "answer", status: 200, body: "<html>", times: 2 },
    { match: "", action: "answer", status: 302, headers: { Location: "/login" } },
  ]);
  await fails(proxied.stat("/file"), "invalid_request", url);
  await fails(proxied.read("/file"), "invalid_request", url);
  await fails(proxied.info(), "invalid_request", "status 302");
  assert.equal((await report()).requests.length, 3);
});

/** Makes any pause between two attempts look longer than the longest outage that a call waits for. */
function speedUpClock(t: TestContext): void {
  const now = performance.now.bind(performance);
  t.mock.method(performance, "now", () => now() * 1e6);
}

const GATEWAY_TIMEOUT = { action: "answer", status: 504 };
const NOTHING_YET = { action: "answer", status: 204 };
const CUT_WHILE_SILENT = { action: "answer", status: 200, headers: { "Content-Length": "1", "Sluice-Shape": "{}" } };

for (const [name, answers] of Object.entries({
  "that waits": [GATEWAY_TIMEOUT, NOTHING_YET, GATEWAY_TIMEOUT],
  "that has begun": [CUT_WHILE_SILENT, CUT_WHILE_SILENT],
})) {
  test(`the failures of a silent download ${name} are separate outages`, async (t) => {
    const dir = tempDir();
    const faults = answers.map((answer) => ({ match: "^GET .*/content", ...answer }));
    const { proxied, report } = await through(full, faults);
    speedUpClock(t);
    await proxied.download("/file", dir);
    assert.deepEqual(snapshot(dir), WHOLE);
    assert.ok((await report()).fired.every((times) => times === 1));
  });
}

test("the cuts of a silent watch are separate outages", async (t) => {
  const { proxied, report } = await through(full, [{ match: "/watch", times: 2, ...CUT_WHILE_SILENT }]);
  speedUpClock(t);
  const events = proxied.watch("/");
  assert.equal((await take(events)).type, "ready");
  await events.return();
  assert.deepEqual((await report()).fired, [2]);
});

test("a hub that answers short polls is not down", async (t) => {
  const box = await container("busy");
  const { proxied, report } = await through(box, [{ match: "wait=20000ms", times: 99, ...GATEWAY_TIMEOUT }]);
  const process = await proxied.start(["sleep", "2"]);
  speedUpClock(t);
  assert.equal((await process.wait()).code, 0);
  assert.notDeepEqual((await report()).fired, [0]);
});
