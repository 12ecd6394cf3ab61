import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Client, type Receipt } from "sluice";

import { CONFIG, fails, folder, MIB, noise, NOT_UTF8, ODD_NAMES, plant, snapshot, tempDir } from "./lab.js";

function skips(receipt: Receipt): string[] {
  return receipt.skipped.map(({ path, reason }) => `${path} ${reason}`);
}

test("a tree goes in and comes back", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  const source = join(dir, "source");
  const back = join(dir, "new/back");
  // The last name imitates a PAX record, which a careless reader would take for the entry's real name.
  const names = [...ODD_NAMES, "long".repeat(60), "語".repeat(80), "é\n14 path=other\n"];
  plant(source, Object.fromEntries(names.map((name) => [`${name}/${name}`, name])));
  plant(source, { large: noise(3 * MIB + 1), "bin/tool": "#!/bin/sh\n", nothing: "" });
  fs.mkdirSync(join(source, "empty"), 0o700);
  fs.symlinkSync("../large", join(source, "bin/link"));
  fs.chmodSync(join(source, "bin/tool"), 0o750);
  execFileSync("touch", ["-d", "@1500000000.123456789", join(source, "bin/tool"), join(source, "bin")]);
  const sent: number[][] = [];
  const received: number[][] = [];

  const uploaded = await box.upload(source, "/work", { progress: (done, total = 0) => sent.push([done, total]) });
  assert.deepEqual(snapshot(join(root, "work")), snapshot(source));
  fs.linkSync(join(root, "work/large"), join(root, "work/twin\né"));
  const downloaded = await box.download("/work", back, { progress: (done, total = 0) => received.push([done, total]) });

  assert.deepEqual(snapshot(back), snapshot(join(root, "work")));
  assert.equal(fs.statSync(join(root, "work/bin/tool"), { bigint: true }).mtimeNs, 1_500_000_000_123_456_789n);
  const tool = fs.statSync(join(back, "bin/tool"));
  const times = [tool, fs.statSync(join(back, "bin"))].map(({ mtime }) => mtime.getTime());
  assert.deepEqual([tool.mode & 0o777, ...times], [0o750, 1_500_000_000_123, 1_500_000_000_123]);
  assert.equal(fs.statSync(join(back, "large")).nlink, 2);
  assert.equal(fs.statSync(join(back, "empty")).mode & 0o777, 0o700);
  assert.deepEqual([uploaded.files, downloaded.files, downloaded.bytes], [19, 20, uploaded.bytes + 3 * MIB + 1]);
  assert.deepEqual(sent.at(-1), [uploaded.bytes, uploaded.bytes]);
  for (const counts of [sent, received]) {
    const done = counts.map(([bytes = 0]) => bytes);
    assert.deepEqual(
      done,
      done.toSorted((a, b) => a - b),
    );
    assert.ok(new Set(done).size > 2 && done.at(-1) === counts.at(-1)?.[1]);
  }
  assert.deepEqual(fs.readdirSync(dir), ["new", "source"]);
});

test("a name that is not UTF-8 is copied exactly, or is reported", async () => {
  const { box, root } = await folder();
  const source = tempDir();
  const back = tempDir();
  plant(source, { [`${NOT_UTF8}/file`]: "inner", [`${NOT_UTF8}.txt`]: "text", plain: "plain" });
  await box.upload(source, "/");
  assert.deepEqual(snapshot(root), snapshot(source));
  const receipt = await box.download("/", back);
  assert.deepEqual(
    skips(receipt).sort(),
    ["", ".txt", "/file"].map((end) => `${NOT_UTF8}${end} invalid_path`),
  );
  await box.download(`/${NOT_UTF8}.txt`, back);
  assert.deepEqual(snapshot(back), { plain: "plain", [`${NOT_UTF8}.txt`]: "text" });
  await fails(box.download("/plain", join(back, NOT_UTF8)), "invalid_path", "not UTF-8");
});

test("one file lands at its name or inside a directory", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(dir, { tool: "text", "there/old": "" });
  fs.chmodSync(join(dir, "tool"), 0o700);
  fs.utimesSync(join(dir, "tool"), 0, 1_500_000_000);
  await box.mkdir("/there");
  for (const destination of ["/renamed", "/there", "/new/"]) {
    await box.upload(join(dir, "tool"), destination);
    await box.download("/renamed", dir + destination);
  }
  assert.deepEqual(snapshot(root), {
    renamed: "text",
    there: "dir",
    "there/tool": "text",
    new: "dir",
    "new/tool": "text",
  });
  for (const name of ["renamed", "there/renamed", "new/renamed"]) {
    const { mode, mtimeMs } = fs.statSync(join(dir, name));
    assert.deepEqual([snapshot(dir)[name], mode & 0o777, mtimeMs], ["text", 0o700, 1_500_000_000_000]);
  }
});

test("a directory is merged or replaced", async () => {
  const { box, root } = await folder();
  const source = tempDir();
  const back = tempDir();
  plant(root, { "work/sub/old": "old", "work/same": "old" });
  plant(source, { "sub/new": "new", same: "new" });
  plant(back, { "sub/mine": "mine", same: "mine" });
  await box.upload(source, "/work");
  await box.download("/work", back);
  const merged = { sub: "dir", "sub/old": "old", "sub/new": "new", same: "new" };
  assert.deepEqual([snapshot(join(root, "work")), snapshot(back)], [merged, { ...merged, "sub/mine": "mine" }]);
  await box.upload(source, "/work", { replace: true });
  assert.deepEqual(snapshot(join(root, "work")), snapshot(source));
});

test("a clash or a local link stops a download before any change", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(root, Object.fromEntries(Array.from("abcdefgh", (name) => [`${name}/file`, "new"])));
  plant(dir, { "outside/file": "old", "back/d/file/inner": "old" });
  fs.symlinkSync("../outside", join(dir, "back/e"));
  const before = snapshot(dir);
  await fails(box.download("/", join(dir, "back"), { exclude: "e" }), "is_a_directory", "d/file");
  await fails(box.download("/", join(dir, "back"), { exclude: "d" }), "not_a_directory", "back/e");
  assert.deepEqual(snapshot(dir), before);
});

test("an upload reads patterns as the host does", async () => {
  const { box, root } = await folder();
  const all = join(root, "all");
  const names = ["a.xml", "b.xml", "a+b", "#1", ".env", "docs/a", "build/x", "build/deep/report.xml", "{a,b}", "!.xml"];
  names.push("src/.env", "src/b.xml", "src/deep/c.go", "src/new\nline/d.xml");
  plant(all, Object.fromEntries(names.map((name) => [name, "text"])));
  for (const patterns of [
    { include: "*.xml" },
    { include: ["**/*.xml", " /docs/ "] },
    { include: ["**/*.xml", "!build/**/*.xml"] },
    { include: ["src/**"], exclude: ["**/*.xml"] },
    { include: ["[^a].xml", "?+b", "#*", "src/*/c.*"] },
    { include: ["[!a].xml", "{a,b}"] },
    { exclude: ["build", "!build/deep/report.xml"] },
    { exclude: ["./build/", "", "**/.env", "*/deep"] },
    { exclude: ["**", "!src"] },
    { exclude: ["src/**"] },
  ]) {
    const chosenByHost = tempDir();
    await box.upload(all, "/chosen", { ...patterns, replace: true });
    await box.download("/all", chosenByHost, patterns);
    assert.deepEqual([patterns, snapshot(join(root, "chosen"))], [patterns, snapshot(chosenByHost)]);
    assert.notDeepEqual(snapshot(chosenByHost), snapshot(all));
  }
});

test("patterns and sources that cannot be meant are refused", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(dir, { file: "" });
  plant(root, { file: "" });
  for (const copy of [box.upload.bind(box, dir, "/new"), box.download.bind(box, "/", join(dir, "new"))]) {
    await fails(copy({ include: "*.none" }), "not_found");
    await fails(copy({ include: [""] }), "invalid_request", "empty");
    await fails(copy({ exclude: "[a" }), "invalid_request", "not a valid pattern");
  }
  await fails(box.upload(dir, "/new", { exclude: "**.env" }), "invalid_request", "stands alone");
  await fails(box.upload(join(dir, "nowhere"), "/work"), "not_found", "nowhere");
  await fails(box.upload("", "/work"), "invalid_request", "is empty");
  await fails(box.download("/nowhere", join(dir, "new/back")), "not_found", "nowhere");
  assert.equal((await box.download("/", dir, { include: "*.none", allowEmpty: true })).files, 0);
  assert.deepEqual([snapshot(root), snapshot(dir)], [{ file: "" }, { file: "" }]);
});

test("skips are reported, or fail a strict copy", async () => {
  for (const size of [1, MIB]) {
    const { box, root } = await folder();
    const source = tempDir();
    const back = tempDir();
    plant(source, { file: noise(size) });
    execFileSync("mkfifo", [join(source, "pipe")]);
    fs.symlinkSync("/etc/passwd", join(source, "out"));
    await fails(box.upload(source, "/work", { strict: true }), "not_regular");
    assert.deepEqual(snapshot(root), {});
    assert.deepEqual(skips(await box.upload(source, "/work")), ["pipe not_regular"]);

    await fails(box.download("/work", back, { strict: true }), "symlink", "/etc/passwd");
    assert.deepEqual(snapshot(back), {});
    execFileSync("mkfifo", [join(root, "work/fifo")]);
    const receipt = await box.download("/work", back);
    assert.deepEqual([skips(receipt), receipt.skippedTotal], [["fifo not_regular", "out symlink"], 2]);
    assert.deepEqual(fs.readdirSync(back), ["file"]);
  }
});

test("the limits in the config hold", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(root, { "a/b/c": Buffer.alloc(2000) });
  for (const [name, value, code] of [
    ["max_bytes", '"1 KiB"', "limit_exceeded"],
    ["max_entries", "2", "limit_exceeded"],
    ["max_depth", "2", "limit_exceeded"],
    ["max_path_bytes", "4", "limit_exceeded"],
    ["min_free_bytes", '"1EB"', "no_space"],
  ] as const) {
    plant(dir, { "client.toml": `${CONFIG}\n[limits]\n${name} = ${value}\n` });
    const limited = new Client({ configFile: join(dir, "client.toml") }).sandbox(box.name);
    await fails(limited.download("/", join(dir, "back")), code, name);
    if (name.endsWith("_bytes") && name !== "max_path_bytes") {
      await fails(limited.download("/a/b/c", join(dir, "back")), code, name);
    }
    if (code === "limit_exceeded") {
      await fails(limited.upload(root, "/again"), code, name);
    }
    assert.deepEqual(fs.readdirSync(dir), ["client.toml"]);
  }
});

test("an aborted transfer leaves nothing", async () => {
  const { box, root } = await folder();
  const dir = tempDir();
  plant(root, { large: noise(20 * MIB) });
  const reason = new Error("enough");
  const abortAtProgress = () => {
    const aborter = new AbortController();
    const progress = () => {
      aborter.abort(reason);
    };
    return { signal: aborter.signal, progress };
  };
  async function* thenSilence() {
    yield noise(MIB);
    await new Promise(() => undefined);
  }
  await assert.rejects(box.download("/", dir, abortAtProgress()), reason);
  await assert.rejects(box.download("/large", dir, abortAtProgress()), reason);
  await assert.rejects(box.upload(root, "/copy", abortAtProgress()), reason);
  await assert.rejects(box.write("/copy", thenSilence(), abortAtProgress()), reason);
  assert.deepEqual([fs.readdirSync(dir), fs.readdirSync(root)], [[], ["large"]]);
});

test("a download does not replace a FIFO", async () => {
  const { box, root } = await folder();
  plant(root, { file: "text" });
  const fifo = join(tempDir(), "fifo");
  execFileSync("mkfifo", [fifo]);
  await fails(box.download("/file", fifo), "not_regular", "readStream");
  assert.ok(fs.statSync(fifo).isFIFO());
});
