import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { type Client, UnavailableError } from "sluice";

import {
  brief,
  collect,
  container,
  eventually,
  fails,
  type Fault,
  folder,
  MIB,
  noise,
  plant,
  rateLimited,
  snapshot,
  take,
  tempDir,
  through,
} from "./lab.js";

/** This is more than an upload keeps of a stream, in order to send it again. */
const CONTENT = noise(30 * MIB);
const { box, root } = await folder();

/** Returns a fault that answers a submission as the hub's rate limit does. */
function refusal(seconds: number): Fault {
  const body = JSON.stringify({ code: "busy", detail: "over its rate limit", retryable: true, retry_after: seconds });
  const headers = { "Content-Type": "application/problem+json" };
  return { match: "^POST", action: "answer", status: 429, headers, body };
}

// The hub refuses each request about once, for a second. So all calls run at once, each with a key of its own.
test("every kind of call waits for the rate limit", { concurrency: true }, async (t) => {
  plant(root, { large: noise(MIB) });
  const { name: runner } = await container("busy");
  const calls: Record<string, (limited: Client) => Promise<void>> = {
    async upload(limited) {
      await limited.sandbox(box.name).write("/uploaded", [CONTENT]);
      assert.equal(brief(await box.read("/uploaded")), brief(CONTENT));
    },
    async download(limited) {
      const dir = tempDir();
      await limited.sandbox(box.name).download("/large", join(dir, "large"));
      assert.deepEqual(snapshot(dir), { large: brief(noise(MIB)) });
    },
    async changeAndRead(limited) {
      const own = limited.sandbox(box.name);
      await own.write("/small", "text");
      assert.equal(await own.readText("/small"), "text");
      const events = own.watch("/");
      assert.equal((await take(events)).type, "ready");
      await events.return();
    },
    async attach(limited) {
      const { stdout } = await limited.sandbox(runner).exec(["cat"], { workdir: "/", stdin: "hello" });
      assert.equal(stdout.toString(), "hello");
    },
    async cancel(limited) {
      const pieces = limited.sandbox(runner).execStream(["sh", "-c", "echo up; sleep 604"], { workdir: "/" });
      await take(pieces);
      await pieces.return();
      const states = (await collect(limited.works())).map(({ state }) => state);
      assert.deepEqual(states, ["canceled"]);
    },
  };
  const runs = Object.entries(calls).map(([name, call]) =>
    t.test(name, async () => {
      const { limited, exhaust } = await rateLimited();
      await exhaust();
      await call(limited);
    }),
  );
  await Promise.all(runs);
});

test("a wait that is too long is an error that has changed nothing", async () => {
  const { proxied, report } = await through(box, [refusal(31)]);
  const error = await fails(proxied.write("/file", "text"), "busy", "rate limit");
  assert.ok(error instanceof UnavailableError && error.retryable);
  assert.deepEqual((await report()).requests, ["POST /v1/work"]);
});

test("a change that was sent before the refusal is in doubt", async () => {
  const { proxied } = await through(box, [{ match: "^POST", action: "lose_response" }, refusal(31)]);
  await fails(proxied.write("/file", "text"), "outcome_unknown", "rate limit");
});

test("an aborted wait does not submit the change", async () => {
  const { proxied, report } = await through(box, [refusal(1)]);
  const aborter = new AbortController();
  const writing = proxied.write("/aborted", "text", { signal: aborter.signal });
  await eventually(async () => (await report()).requests.length > 0);
  aborter.abort(new Error("my reason"));
  await assert.rejects(writing, /my reason/);
  assert.deepEqual((await report()).requests, ["POST /v1/work"]);
});
