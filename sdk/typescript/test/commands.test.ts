import assert from "node:assert/strict";
import { createReadStream } from "node:fs";
import { PassThrough } from "node:stream";
import { test } from "node:test";

import { Client, type Gap, type Output } from "sluice";

import {
  brief,
  client,
  collect,
  container,
  eventually,
  fails,
  folder,
  MIB,
  noise,
  ODD_NAMES,
  take,
  through,
} from "./lab.js";

const box = await container("busy");

function textOf(pieces: (Output | Gap)[]): string {
  return pieces.map((piece) => (piece.type === "gap" ? "[gap]" : piece.data.toString())).join("");
}

async function runningId(...args: string[]): Promise<string | undefined> {
  const commands = await collect(box.commands());
  return commands.find((receipt) => !receipt.ended && receipt.args.join() === args.join())?.id;
}

test("a command gives its output and exit code", async () => {
  const script = String.raw`printf "%s|" "$@" "$V"; printf "\377\0" >&2; exit 3`;
  const result = await box.exec(["sh", "-c", script, "sh", ...ODD_NAMES, ""], { env: { V: "a=b c" }, stdin: "" });
  assert.deepEqual(result.stdout.toString().split("|"), [...ODD_NAMES, "", "a=b c", ""]);
  assert.deepEqual([result.stderr, result.exitCode], [Buffer.from([0xff, 0]), 3]);
});

test("a command starts in the sandbox's own directory", async () => {
  await box.mkdir("/home/job/sub");
  const onlyExec = new Client({ key: (await client.createKey(["exec"])).secret }).sandbox(box.name);
  const results = await Promise.all([
    onlyExec.exec(["pwd"]),
    box.exec(["pwd"], { workdir: "sub" }),
    box.exec(["sh", "-c", "pwd; id -u"], { workdir: "/tmp", user: "app" }),
  ]);
  assert.deepEqual(
    results.map(({ stdout }) => stdout.toString()),
    ["/home/job\n", "/home/job/sub\n", "/tmp\n1234\n"],
  );
});

test("input may depend on output, and need not be read to its end", async () => {
  const stdin = new PassThrough();
  const heard = [];
  for await (const piece of box.execStream(["sh", "-c", "echo name; read a; echo hello $a >&2"], { stdin })) {
    heard.push(piece.type === "exit" ? piece.code : `${piece.type} ${piece.data.toString()}`);
    if (piece.type === "stdout") {
      stdin.write("grüße\n");
    }
  }
  assert.deepEqual([heard, stdin.destroyed], [["stdout name\n", "stderr hello grüße\n", 0], true]);
  assert.deepEqual((await box.exec(["head", "-c", "3"], { stdin: Buffer.alloc(20 * MIB) })).stdout, Buffer.alloc(3));
});

test("input that fails is not taken for its end", async () => {
  const args = ["sh", "-c", "cat; touch /tmp/ended"];
  await assert.rejects(box.exec(args, { stdin: createReadStream("/nowhere") }), { code: "ENOENT" });
  assert.equal(await runningId(...args), undefined);
  await fails(box.stat("/tmp/ended"), "not_found");
});

for (const stdin of [undefined, "input"]) {
  test(`leaving the loop or an abort ends a command ${stdin ? "with" : "without"} input`, async () => {
    const args = ["sh", "-c", "echo started; sleep 600"];
    const pieces = box.execStream(args, { stdin });
    await take(pieces);
    const left = await runningId(...args);
    await pieces.return();
    assert.equal((await client.receipt(left ?? "")).state, "canceled");

    const aborter = new AbortController();
    const outcome = assert.rejects(box.exec(args, { stdin, signal: aborter.signal }), (reason) => reason === "enough");
    let id: string | undefined;
    await eventually(async () => (id = await runningId(...args)) !== undefined);
    aborter.abort("enough");
    await outcome;
    assert.equal((await client.receipt(id ?? "")).state, "canceled");
  });
}

test("a timeout ends a command", async () => {
  assert.equal((await box.exec(["sleep", "600"], { timeoutMs: 100 })).exit.cause, "timeout");
});

test("commands that cannot be meant are refused", async () => {
  // @ts-expect-error No shell splits a string.
  await fails(box.exec("ls -l"), "invalid_request", '"sh", "-c"');
  // @ts-expect-error The option has another name.
  await fails(box.exec(["true"], { timeout: 5 }), "invalid_request", "timeoutMs");
  // @ts-expect-error An unset variable must not become the word "undefined".
  await fails(box.exec(["true"], { env: { A: undefined } }), "invalid_request", "not a string");
  await fails(box.exec(["true"], { timeoutMs: 0 }), "invalid_request", "duration");
  await fails(box.exec(["echo", "\udce9"]), "invalid_request", "Unicode");
  await fails(box.exec(["true"], { env: { "A=B": "C" } }), "invalid_request", '"="');
  await fails((await folder()).box.exec(["true"]), "unsupported");
  await fails(box.exec(["true"], { workdir: "/nowhere" }), "not_found", "nowhere");
  assert.equal((await box.exec(["no-such-program"])).exit.cause, "not_started");
});

test("a process takes input and signals", async () => {
  const script = "trap 'echo bye; exit 7' HUP; read a; echo got $a; sleep 600 >&- 2>&- & wait";
  const process = await box.start(["sh", "-c", script], { interactive: true });
  await process.write("text\n");
  const pieces = process.output();
  assert.deepEqual(await take(pieces), { type: "stdout", data: Buffer.from("got text\n"), offset: 9 });
  await fails(process.wait({ timeoutMs: 50 }), "timeout", "It goes on");
  const again = client.process(process.id);
  await again.signal("SIGHUP");
  assert.equal((await again.wait()).code, 7);
  assert.deepEqual(
    [textOf(await collect(pieces)), textOf(await collect(again.output({ offset: 9 })))],
    ["bye\n", "bye\n"],
  );
  await fails(process.write("late"), "not_running");
});

test("dropped output is a gap", async () => {
  const process = await box.start(["head", "-c", String(3 * MIB), "/dev/zero"]);
  await process.wait();
  const [gap, ...rest] = await collect(process.output({ follow: false }));
  assert.equal(gap?.type === "gap" && (gap.bytes ?? 0) + textOf(rest).length, 3 * MIB);
});

test("a block ends its process", async () => {
  let id;
  {
    await using process = await box.start(["sleep", "600"]);
    id = process.id;
    assert.equal((await client.receipt(id)).state, "running");
  }
  assert.equal((await client.receipt(id)).state, "canceled");
});

test("a command runs once across faults, and loses no output", async () => {
  const { proxied, report } = await through(box, [
    { match: "^POST /v1/work$", action: "lose_response" },
    { match: "/output", action: "cut_response", after: 200_000, times: 2 },
  ]);
  const result = await proxied.exec(["sh", "-c", "echo ran >>runs; seq 100000; cat runs >&2"]);
  assert.ok(result.stdout.toString() === Array.from({ length: 100_000 }, (_, index) => `${index + 1}\n`).join(""));
  assert.deepEqual([result.stderr.toString(), (await report()).fired], ["ran\n", [1, 2]]);
});

test("input and output cross cuts exactly", async () => {
  const stdin = noise(6 * MIB);
  const { proxied, report } = await through(
    box,
    [{ match: "/attach", action: "answer", status: 502 }],
    [MIB, 5 * MIB, 9 * MIB],
  );
  assert.equal(brief((await proxied.exec(["cat"], { stdin })).stdout), brief(stdin));
  const { cuts, fired } = await report();
  assert.deepEqual([cuts, fired], [3, [1]]);
});

test("a refused WebSocket gives the hub's reason, and ends the command", async () => {
  const body = JSON.stringify({ code: "forbidden", detail: "not today" });
  const headers = { "Content-Type": "application/problem+json" };
  const { proxied } = await through(box, [{ match: "/attach", action: "answer", status: 403, headers, body }]);
  await fails(proxied.exec(["cat", "-"], { stdin: "text" }), "forbidden", "not today");
  assert.equal(await runningId("cat", "-"), undefined);
});

test("repeated input reaches a process once", async () => {
  const { proxied, report } = await through(box, [{ match: "/input", action: "lose_response", times: 2 }]);
  const process = await proxied.start(["wc", "-c"], { interactive: true });
  await process.write(noise(MIB));
  await process.closeStdin();
  assert.deepEqual([textOf(await collect(process.output())), (await report()).fired], [`${MIB}\n`, [2]]);
});

test("closing a client ends its commands", async () => {
  const args = ["sh", "-c", "echo up; sleep 604"];
  const other = new Client();
  await other.sandbox(box.name).execStream(args).next();
  await other.close();
  assert.equal(await runningId(...args), undefined);
});
