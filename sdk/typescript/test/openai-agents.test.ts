import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { type ApplyPatchOperation, Runner, RunState, tool } from "@openai/agents-core";
import * as agents from "@openai/agents-core/sandbox";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents-core/testing";
import { SluiceSandboxClient } from "sluice/openai-agents";

import { collect, CONFIG, container, eventually, fails, folder, plant, snapshot, tempDir } from "./lab.js";

const box = await container("busy");
const client = new SluiceSandboxClient(box);
const runner = new Runner({ tracingDisabled: true, sandbox: { client } });
const PNG = Buffer.from("89504e470d0a1a0a0000000d49484452", "hex");

/** Returns a model that calls one tool, or applies one patch, in each turn. */
function scripted(...steps: ([tool: string, args: Record<string, unknown>] | ApplyPatchOperation)[]): ScriptedModel {
  const turns = steps.map((step, index) => {
    const callId = `call${index}`;
    return Array.isArray(step)
      ? [functionCall(...step, { callId })]
      : [{ type: "apply_patch_call", callId, status: "completed", operation: step } as const];
  });
  return new ScriptedModel([...turns, [assistantMessage("Done.")]]);
}

function toolOutputs({ newItems }: { newItems: { type: string; output?: unknown }[] }): string[] {
  return newItems.filter(({ type }) => type === "tool_call_output_item").map(({ output }) => JSON.stringify(output));
}

test("an agent gets its manifest, runs commands and applies patches", async () => {
  const local = tempDir();
  plant(local, { "tree/a b+#": "from a tree\n", "image.png": PNG });
  const defaultManifest = new agents.Manifest({
    root: "/first",
    environment: { GREETING: "hello" },
    extraPathGrants: [{ path: local }],
    entries: {
      docs: agents.dir({ children: { "notes.txt": agents.file({ content: "old\n", permissions: 0o640 }) } }),
      tree: agents.localDir({ src: join(local, "tree") }),
      "image.png": agents.localFile({ src: join(local, "image.png") }),
    },
  });
  const model = scripted(
    ["exec_command", { cmd: "echo $GREETING $PWD; cat tree/*; exit 3" }],
    { type: "update_file", path: "docs/notes.txt", diff: "@@\n-old\n+new" },
    ["view_image", { path: "image.png" }],
    ["exec_command", { cmd: "read a; test -t 0 && echo got $a", tty: true, yield_time_ms: 0 }],
    ["write_stdin", { session_id: 2, chars: "keys\n", yield_time_ms: 30_000 }],
    ["exec_command", { cmd: "sleep 600", yield_time_ms: 0 }],
    { type: "create_file", path: "added", diff: "+text" },
  );
  const capabilities = [agents.shell(), agents.filesystem()];
  const told = toolOutputs(
    await runner.run(new agents.SandboxAgent({ name: "a", model, defaultManifest, capabilities }), "Go."),
  );

  assert.match(told[0] ?? "", /exited with code 3.*hello \/first\\nfrom a tree/);
  assert.match(told[2] ?? "", /image\/png/);
  assert.match(told[3] ?? "", /running with session ID 2/);
  assert.match(told[4] ?? "", /exited with code 0.*got keys/);
  assert.deepEqual(
    [await box.readText("/first/docs/notes.txt"), (await box.stat("/first/docs/notes.txt")).mode],
    ["new\n", 0o640],
  );
  assert.match(await box.readText("/first/added"), /^text/);
  assert.match(told[5] ?? "", /running with session ID 3/);
  assert.deepEqual(
    (await collect(box.commands())).filter(({ ended }) => !ended),
    [],
  );
});

test("a run that waits for approval resumes from state that has no secret", async () => {
  const parameters = { type: "object" as const, properties: {}, required: [], additionalProperties: false as const };
  const ask = tool({ name: "ask", description: "Asks.", parameters, needsApproval: true, execute: () => "yes" });
  const agent = new agents.SandboxAgent({
    name: "a",
    model: scripted(
      ["exec_command", { cmd: "echo changed >file" }],
      ["ask", {}],
      ["exec_command", { cmd: "cat file; echo $TOKEN" }],
    ),
    tools: [ask],
    capabilities: [agents.shell()],
    defaultManifest: new agents.Manifest({
      root: "/second",
      entries: { file: agents.file({ content: "original" }) },
      environment: { TOKEN: { value: "hush", ephemeral: true } },
    }),
  });
  const saved = (await runner.run(agent, "Go.")).state.toString();
  const key = /^key = "(.*)"/m.exec(CONFIG)?.[1] ?? "";
  assert.deepEqual([saved.includes(box.name), saved.includes(key), saved.includes("hush")], [true, false, false]);

  const state = await RunState.fromString(agent, saved);
  for (const interruption of state.getInterruptions()) {
    state.approve(interruption);
  }
  const resumed = await runner.run(agent, state, { sandbox: { client: new SluiceSandboxClient(box) } });
  assert.match(toolOutputs(resumed).at(-1) ?? "", /changed\\nhush/);
});

test("saved state leads only to the same sandbox", async () => {
  const { state } = await client.create();
  assert.equal(await (await client.resume(state)).running(), true);
  await assert.rejects(new SluiceSandboxClient((await folder()).box).resume(state), /belongs to the sandbox/);
  await assert.rejects(client.resume({ ...state, incarnation: "earlier" }), /has been replaced/);
});

test("output is bounded, and Ctrl-C interrupts a command without a terminal", async () => {
  const session = await client.create();
  const { output } = await session.exec({ cmd: "seq 500000" });
  assert.match(output, /bytes of output were dropped.*truncated.*\n500000\n$/s);
  assert.ok(output.length <= 40_000);
  const { sessionId = 0 } = await session.exec({ cmd: "touch ready; exec sleep 600", yieldTimeMs: 0 });
  await eventually(() => session.pathExists("ready"));
  assert.match(await session.writeStdin({ sessionId, chars: "\u0003", yieldTimeMs: 30_000 }), /exited with code 130/);
  assert.match(await session.writeStdin({ sessionId }), /no running command/);
});

test("file operations stay in the workspace, and overwrite nothing unseen", async () => {
  const { box: files, root } = await folder();
  plant(root, { secret: "secret", "workspace/a": "one\n", "workspace/b": "other\n" });
  symlinkSync("/secret", join(root, "workspace/link"));
  const session = await new SluiceSandboxClient(files).create();
  const editor = session.createEditor();
  await assert.rejects(session.readFile({ path: "../secret" }), /escape/);
  await assert.rejects(editor.deleteFile({ type: "delete_file", path: "/secret" }), /escape/);
  await fails(session.readFile({ path: "link" }), "symlink");
  await assert.rejects(session.readFile({ path: "missing" }), agents.SandboxWorkspaceReadNotFoundError);
  await fails(editor.createFile({ type: "create_file", path: "b", diff: "+new" }), "precondition_failed");
  const update = { type: "update_file", path: "a", diff: "@@\n-one\n+two" } as const;
  await fails(editor.updateFile({ ...update, moveTo: "b" }), "precondition_failed");
  await editor.updateFile({ ...update, moveTo: "sub/c" });
  await editor.deleteFile({ type: "delete_file", path: "link" });
  await session.materializeEntry({ path: "sub/d", entry: agents.file({ content: "text" }) });

  assert.deepEqual(snapshot(join(root, "workspace")), { b: "other\n", sub: "dir", "sub/c": "two\n", "sub/d": "text" });
  assert.deepEqual((await session.listDir({ path: "sub" }))[0], { name: "c", path: "sub/c", type: "file" });
  assert.equal(String(await session.readFile({ path: "b", maxBytes: 2 })), "ot");
  assert.deepEqual(await Promise.all(["sub", "b", "a"].map((path) => session.directoryExists(path))), [
    true,
    false,
    false,
  ]);
});

test("what cannot be honoured is refused before anything changes", async () => {
  const { box: files, root } = await folder();
  const refusing = new SluiceSandboxClient(files);
  const withEntry = (entry: agents.Entry) => ({
    manifest: { entries: { first: agents.file({ content: "" }), entry } },
  });
  const cases: [agents.SandboxClientCreateArgs, RegExp][] = [
    [withEntry(agents.gitRepo({ repo: "a/b" })), /git_repo entry "entry"/],
    [withEntry({ type: "mount", source: "/data" }), /mount entry "entry"/],
    [withEntry(agents.dir({ permissions: 0o700 })), /permissions of "entry"/],
    [withEntry(agents.file({ content: "", group: { name: "staff" } })), /group of "entry"/],
    [withEntry(agents.localDir({ src: tempDir() })), /outside the working directory/],
    [{ manifest: { users: ["app"] } }, /users and groups/],
    [{ manifest: { extraPathGrants: [{ path: "/data", readOnly: true }] } }, /readOnly/],
    [{ snapshot: { type: "local" } }, /a snapshot/],
    [{ options: { image: "debian" } }, /the option "image"/],
    [{ archiveLimits: { maxMembers: 1 } }, /archiveLimits/],
  ];
  for (const [args, message] of cases) {
    await assert.rejects(refusing.create(args), message);
  }
  assert.deepEqual(snapshot(root), {});
  await assert.rejects(
    (await refusing.create()).readFile({ path: "a", runAs: "app" }),
    agents.SandboxUnsupportedFeatureError,
  );
});
