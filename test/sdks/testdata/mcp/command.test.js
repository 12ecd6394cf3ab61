// These tests run commands in a real container.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { after, before, test } from "node:test";
import { eventually, lab, serve } from "./lab.js";

let container, sluice;

before(async () => {
  container = (await lab("/containers", { image: "busy", workdir: "/work" })).name;
  sluice = await serve(container);
});

after(() => sluice?.close());

async function run(args) {
  return (await sluice.call("run_command", args)).structuredContent;
}

async function isRunning(commandLine) {
  return (await run({ args: ["ps", "-o", "args"] })).content.includes(commandLine);
}

async function serveWithKey(t, allow) {
  const key = execFileSync("sluice", ["key", "create", "--allow", allow], { encoding: "utf8" }).trim();
  const server = await serve(container, { SLUICE_KEY: key });
  t.after(() => server.close());
  return server;
}

test("paths and commands start at the container's working directory", async () => {
  await sluice.call("write_file", { path: "sub/f", content: "text\n" });
  assert.equal((await run({ command: "pwd; cat /work/sub/f" })).content, "Exit code: 0\nstdout:\n/work\ntext\n");
  assert.equal((await run({ args: ["pwd"], workdir: "sub" })).content, "Exit code: 0\nstdout:\n/work/sub\n");
});

test("a key for exec alone starts there too", async (t) => {
  const server = await serveWithKey(t, "exec");
  assert.match((await server.call("run_command", { command: "pwd" })).content[0].text, /^\/work$/m);
});

test("a key for write alone must give absolute paths", async (t) => {
  const server = await serveWithKey(t, "write");
  const relative = await server.call("write_file", { path: "f", content: "" });
  assert.equal(relative.structuredContent.error.code, "invalid_path");
  assert.ok(!(await server.call("write_file", { path: "/work/f", content: "" })).isError);
});

test("a command gets its input and variables, and its exit code is reported", async () => {
  const result = await run({ command: 'cat; echo "$NAME" >&2; exit 3', stdin: "in", env: { NAME: "a b" } });
  assert.deepEqual(result, { content: "Exit code: 3\nstdout:\nin\nstderr:\na b\n", exitCode: 3 });
  assert.match((await run({ args: ["no-such-program"] })).content, /Exit code: 12[67].*no-such-program/s);
  assert.match((await run({ command: "printf 'caf\\351'" })).content, /caf\uFFFD\n.*not UTF-8/);
});

test("a flood of output keeps its start and its end, and is not held in memory", async () => {
  const result = await run({ command: "echo first; yes | head -c 60000000; echo last" });
  assert.equal(result.truncated, true);
  assert.ok(result.content.length < 52 * 1024);
  assert.match(result.content, /first\n.*bytes left out.*last\n\[Truncated: stdout had 60000011 bytes/s);
  const peakKiB = Number(/VmHWM:\s*(\d+)/.exec(await readFile(`/proc/${sluice.pid}/status`, "utf8"))[1]);
  assert.ok(peakKiB < 50 * 1024, `the server took ${peakKiB} KiB`);
});

test("a timeout ends the command, and keeps its output", async () => {
  const result = await run({ command: "echo begun; sleep 1001", timeoutSeconds: 1 });
  assert.equal(result.error.code, "timeout");
  assert.match(result.content, /timeoutSeconds.*begun/s);
  assert.equal(await isRunning("sleep 1001"), false);
});

test("a cancellation ends the command", async () => {
  const controller = new AbortController();
  const call = sluice.call("run_command", { command: "sleep 1002" }, { signal: controller.signal });
  await eventually("it runs", () => isRunning("sleep 1002"));
  controller.abort();
  await assert.rejects(call);
  await eventually("it has ended", async () => !(await isRunning("sleep 1002")));
});

// The client's own close ends stdin and then sends signals, so these tests write the messages themselves.
for (const [how, stop] of Object.entries({
  "the end of stdin": (server) => server.stdin.end(),
  SIGTERM: (server) => server.kill(),
  "a client that stops reading": (server, send) => {
    server.stdout.destroy();
    send({ id: 3, method: "ping" });
  },
})) {
  test(`${how} ends the command and the server`, { timeout: 30_000 }, async (t) => {
    const server = spawn("sluice", ["mcp", "--sandbox", container]);
    t.after(() => server.kill("SIGKILL"));
    const exited = once(server, "exit");
    const send = (message) => server.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
    const clientInfo = { name: "test", version: "1" };
    send({ id: 1, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo } });
    send({ method: "notifications/initialized" });
    send({ id: 2, method: "tools/call", params: { name: "run_command", arguments: { command: "sleep 1003" } } });
    await eventually("it runs", () => isRunning("sleep 1003"));
    stop(server, send);
    const [, signal] = await exited;
    assert.equal(signal, null);
    assert.equal(await isRunning("sleep 1003"), false);
  });
}
