// These tests compare `sluice mcp` with the real reference filesystem server.
import assert from "node:assert/strict";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { connect, lab, serve } from "./lab.js";

let sluice, reference, sluiceDir, referenceDir;

before(async () => {
  const folder = await lab("/folders");
  sluiceDir = folder.dir;
  referenceDir = await mkdtemp(join(tmpdir(), "reference-"));
  sluice = await serve(folder.name);
  reference = await connect("node_modules/.bin/mcp-server-filesystem", [referenceDir]);
});

after(async () => {
  await sluice?.close();
  await reference?.close();
  await rm(referenceDir, { recursive: true });
});

function assertCovers(ours, theirs, where) {
  assert.ok(ours, `${where} is missing`);
  assert.equal(ours.type, theirs.type, `the type of ${where}`);
  assert.deepEqual(ours.enum, theirs.enum, `the values of ${where}`);
  assert.deepEqual(ours.required?.toSorted() ?? [], theirs.required?.toSorted() ?? [], `what ${where} requires`);
  for (const [name, property] of Object.entries(theirs.properties ?? {})) {
    assertCovers(ours.properties?.[name], property, `${where}.${name}`);
  }
  if (theirs.items) {
    assertCovers(ours.items, theirs.items, `${where}[]`);
  }
}

test("each tool of the reference server is there, with its arguments and annotations", () => {
  assert.ok(reference.tools.length >= 14);
  for (const theirs of reference.tools) {
    const ours = sluice.tools.find((tool) => tool.name === theirs.name);
    assertCovers(ours?.inputSchema, theirs.inputSchema, theirs.name);
    for (const [hint, value] of Object.entries(theirs.annotations)) {
      assert.equal(ours.annotations[hint], value, `${hint} of ${theirs.name}`);
    }
  }
});

test("the same calls have the same results", async () => {
  for (const dir of [sluiceDir, referenceDir]) {
    await writeFile(join(dir, "dot.png"), Buffer.from([0x89, 0x50, 0, 0xff]));
    await writeFile(join(dir, "beep.wav"), Buffer.from([1, 2, 3]));
  }
  const calls = (root) => [
    ["create_directory", { path: `${root}/src/empty` }],
    ["write_file", { path: `${root}/src/a.txt`, content: "one\ngrün" }],
    ["move_file", { source: `${root}/src/a.txt`, destination: `${root}/src/b.txt` }],
    ["read_text_file", { path: "src/b.txt" }],
    ["read_file", { path: "src/b.txt", tail: 1 }],
    ["read_multiple_files", { paths: ["src/b.txt", `${root}/src/b.txt`] }],
    ["read_media_file", { path: "dot.png" }],
    ["read_media_file", { path: "beep.wav" }],
    ["list_directory", { path: "src" }],
    ["list_directory_with_sizes", { path: "src", sortBy: "name" }],
    ["directory_tree", { path: `${root}/`, excludePatterns: ["*.png"] }],
    ["search_files", { path: ".", pattern: "**/*.{txt,png}", excludePatterns: ["dot.*"] }],
    ["search_files", { path: ".", pattern: "*.txt" }],
  ];
  const results = async (server, root) => {
    const contents = [];
    for (const [name, args] of calls(root)) {
      const result = await server.call(name, args);
      assert.ok(!result.isError, JSON.stringify(result));
      // The reference server pads the lines of directories, and its paths start with its own directory.
      const content = JSON.stringify(result.content).replaceAll(referenceDir, "").replaceAll(/ +\\n/g, "\\n");
      contents.push(JSON.parse(content));
    }
    return contents;
  };
  assert.deepEqual(await results(sluice, ""), await results(reference, referenceDir));
});

test("the client accepts the other kinds of result", async () => {
  await writeFile(join(sluiceDir, "data"), Buffer.from([0, 0xff]));
  await writeFile(join(sluiceDir, "empty"), "");
  await writeFile(join(sluiceDir, "text"), "old\n");
  assert.equal((await sluice.call("read_media_file", { path: "data" })).content[0].resource.blob, "AP8=");
  assert.match((await sluice.call("read_media_file", { path: "empty" })).content[0].text, /empty/);
  assert.equal((await sluice.call("read_text_file", { path: "empty" })).content[0].text, "");
  assert.match((await sluice.call("list_allowed_directories")).content[0].text, /^Allowed directories:\n\/\n/);

  const edit = { path: "text", edits: [{ oldText: "old", newText: "new" }] };
  assert.match((await sluice.call("edit_file", edit)).structuredContent.content, /^-old\n\+new$/m);
  assert.equal(await readFile(join(sluiceDir, "text"), "utf8"), "new\n");
  const failed = await sluice.call("edit_file", edit);
  assert.equal(failed.isError, true);
  assert.equal(failed.structuredContent.error.code, "conflict");
  assert.match(failed.structuredContent.error.remedy, /Read the file again/);
});
