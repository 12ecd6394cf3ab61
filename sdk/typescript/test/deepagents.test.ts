import assert from "node:assert/strict";
import { test } from "node:test";

import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, ToolMessage } from "@langchain/core/messages";
import { createDeepAgent, isSandboxBackend } from "deepagents";
import { SluiceBackend } from "sluice/deepagents";

import { container, folder, MIB, noise, plant, snapshot } from "./lab.js";

type Call = [tool: string, args: Record<string, unknown>];

/** Makes one call of a tool in each turn, and then stops. */
class ScriptedModel extends BaseChatModel {
  readonly #calls: Call[];

  constructor(calls: Call[]) {
    super({});
    this.#calls = [...calls];
  }

  _llmType() {
    return "scripted";
  }

  override bindTools() {
    return this;
  }

  _generate() {
    const calls = this.#calls.splice(0, 1).map(([name, args]) => ({ id: `call${this.#calls.length}`, name, args }));
    const message = new AIMessage({ content: "", tool_calls: calls });
    return Promise.resolve({ generations: [{ text: "", message }] });
  }
}

/** Runs the framework's agent loop, and returns what each tool told the model. */
async function runAgent(backend: SluiceBackend, calls: Call[]): Promise<string[]> {
  const agent = createDeepAgent({ model: new ScriptedModel(calls), backend });
  const { messages } = await agent.invoke({ messages: [{ role: "user", content: "Go." }] }, { recursionLimit: 100 });
  return messages.filter((message) => ToolMessage.isInstance(message)).map((message) => message.text);
}

test("an agent's file tools work in a container that has no shell", async () => {
  const box = await container("bare");
  const path = "/home/job/src/a b+#日本.py";
  const told = await runAgent(new SluiceBackend(box), [
    ["write_file", { file_path: path, content: "one\nTODO two\nthree\n" }],
    ["edit_file", { file_path: path, old_string: "two", new_string: "$& 2" }],
    ["ls", { path: "/home/job" }],
    ["read_file", { file_path: path, offset: 1, limit: 1 }],
    ["grep", { pattern: "$&", glob: "*.{py,js}" }],
    ["glob", { pattern: "**/*.py" }],
    ["read_file", { file_path: "/missing" }],
    ["execute", { command: "true" }],
  ]);
  assert.equal(await box.readText(path), "one\nTODO $& 2\nthree\n");
  assert.match(told[1] ?? "", /1 occurrence/);
  assert.equal(told[2], "/home/job/src/ (directory)");
  assert.equal(told[3], "@@ lines 2-2 | next offset 2 @@\nTODO $& 2");
  assert.equal(told[4], `${path}:\n  2: TODO $& 2`);
  assert.equal(told[5], path);
  assert.match(told[6] ?? "", /not_found/);
  assert.match(told[7] ?? "", /failed with exit code 12[67]/);
});

test("a command's output is bounded, and its timeout is told", async () => {
  const box = await container("busy");
  const backend = new SluiceBackend(box);
  assert.ok(isSandboxBackend(backend));
  const [short, long = ""] = await runAgent(backend, [
    ["execute", { command: "pwd >&2; exit 3" }],
    ["execute", { command: "seq 100000" }],
  ]);
  assert.equal(short, "/home/job\n\n[Command failed with exit code 3]");
  assert.match(long, /^1\n2\n.*bytes of output were cut here.*\n100000\n.*Output was truncated/s);
  assert.ok(long.length < 70_000);
  assert.match((await new SluiceBackend(box, { timeoutMs: 100 }).execute("sleep 600")).output, /ended after 100 ms/);
  const refused = await new SluiceBackend((await folder()).box).execute("true");
  assert.deepEqual([refused.exitCode, refused.output.includes("unsupported")], [null, true]);
});

test("a file is read in pages", async () => {
  const { box, root } = await folder();
  const backend = new SluiceBackend(box);
  const line = `${"x".repeat(1023)}\n`;
  plant(root, {
    short: "a\nb",
    empty: "",
    tall: line.repeat(1000),
    wide: "x".repeat(MIB),
    binary: "a\0b",
    "a.png": "\0png",
  });
  const mimeType = "text/plain";
  assert.deepEqual(await backend.read("short"), { content: "a\nb", startLine: 1, endLine: 2, totalLines: 2, mimeType });
  assert.deepEqual(await backend.read("/empty"), { content: "", totalLines: 0, mimeType });
  const tall = await backend.read("/tall", 10, 900);
  assert.deepEqual([tall.endLine, tall.nextOffset, tall.content?.length], [266, 266, 256 * 1024 - 1]);
  assert.match(String((await backend.read("/wide")).content), /^x{262144} \[the rest of this line was cut\]$/);
  assert.match((await backend.read("/short", 2)).error ?? "", /no more than 2 lines/);
  assert.match((await backend.read("/binary")).error ?? "", /binary file/);
  assert.deepEqual(await backend.read("/a.png"), { content: Buffer.from("\0png"), mimeType: "image/png" });
  assert.equal((await backend.readRaw("/short")).data?.content, "a\nb");
  plant(root, { "a.png": noise(11 * MIB) });
  assert.match((await backend.read("/a.png")).error ?? "", /larger than/);
});

test("a search or a glob that is cut says so", async () => {
  const { box, root } = await folder();
  const backend = new SluiceBackend(box);
  plant(
    root,
    Object.fromEntries(Array.from({ length: 600 }, (_, index) => [`many/${String(index).padEnd(200, "x")}`, "a\na\n"])),
  );
  plant(root, { "top.md/inner": "b", "long.md": "b".repeat(5000) });
  const [globbed, grepped] = await runAgent(backend, [
    ["glob", { pattern: "many/*" }],
    ["grep", { pattern: "a", max_count: 3 }],
  ]);
  assert.match(globbed ?? "", /truncated/);
  assert.match(grepped ?? "", /incomplete|truncated|stopped/i);
  const [glob, grep] = await Promise.all([backend.glob("/many/*"), backend.grep("a")]);
  assert.deepEqual([glob.truncated, grep.truncated, grep.matches?.length], [true, true, 1000]);
  const match = { path: "/long.md", line: 1, text: `${"b".repeat(2000)} [the rest of this line was cut]` };
  assert.deepEqual(await backend.grep("b", "/", "*.md"), { matches: [match], truncated: false });
  assert.deepEqual((await backend.grep("b", "/long.md")).matches, [match]);
  assert.deepEqual(
    (await backend.glob("*.md")).files?.map(({ path }) => path),
    ["/long.md", "/top.md/"],
  );
});

test("files are edited, moved in bulk and deleted", async () => {
  const { box, root } = await folder();
  const backend = new SluiceBackend(box);
  plant(root, { twice: "a a", empty: "", "dir/file": "" });
  assert.match((await backend.edit("/twice", "a", "b")).error ?? "", /more than once/);
  assert.match((await backend.edit("/twice", "", "b")).error ?? "", /is empty/);
  assert.equal((await backend.edit("/twice", "a", "b", true)).occurrences, 2);
  await backend.edit("/empty", "", "filled");
  await backend.write("/a.png", btoa("image"));
  assert.match((await backend.write("/a.png", "<svg>")).error ?? "", /base64/);
  const uploaded = await backend.uploadFiles([
    ["/twice/below", noise(1)],
    ["new", Buffer.from("new")],
  ]);
  assert.deepEqual(
    uploaded.map(({ error }) => error),
    ["invalid_path", null],
  );
  const downloaded = await backend.downloadFiles(["/missing", "/dir", "/new"]);
  assert.deepEqual(
    downloaded.map(({ error, content }) => error ?? String(content)),
    ["file_not_found", "is_directory", "new"],
  );
  await backend.delete("/dir");
  assert.match((await backend.delete("")).error ?? "", /is empty/);
  assert.deepEqual(snapshot(root), { twice: "b b", empty: "filled", "a.png": "image", new: "new" });
});
