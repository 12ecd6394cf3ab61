import assert from "node:assert/strict";
import * as fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { PreconditionFailedError, type ReadOptions } from "sluice";

import {
  brief,
  client,
  collect,
  fails,
  folder,
  MIB,
  noise,
  NOT_UTF8,
  ODD_NAMES,
  plant,
  raw,
  sha256,
  snapshot,
  take,
} from "./lab.js";

test("a file goes in and comes back", async () => {
  const { box, root } = await folder();
  for (const size of [0, 65535, 65536, 17 * MIB]) {
    const content = noise(size);
    const { state, bytes, sha256: digest } = await box.write("/a/file", content);
    assert.deepEqual([state, bytes, digest], ["done", size, sha256(content)]);
    assert.equal(snapshot(root)["a/file"], brief(content));
    assert.equal(brief(await box.read("/a/file")), brief(content));
  }
});

test("write takes text, a Blob and streams", async () => {
  const { box, root } = await folder();
  const content = noise(MIB);
  function* inOneBuffer() {
    const buffer = Buffer.alloc(1024);
    for (let offset = 0; offset < MIB; offset += buffer.length) {
      content.copy(buffer, 0, offset);
      yield* [buffer, ""];
    }
  }
  await box.write("/text", "grüße");
  await box.write("/blob", new Blob([new Uint8Array(content)]));
  await box.write("/web", new Blob([new Uint8Array(content)]).stream());
  await box.write("/node", fs.createReadStream(join(root, "blob")));
  await box.write("/reused", inOneBuffer());
  await box.write("/piped", box.readStream("/blob"));
  const whole = brief(content);
  assert.deepEqual(snapshot(root), {
    text: "grüße",
    blob: whole,
    web: whole,
    node: whole,
    reused: whole,
    piped: whole,
  });
});

test("a source or a progress callback that fails writes nothing", async () => {
  const { box, root } = await folder();
  const reason = new RangeError("it broke");
  function* chunks() {
    yield noise(MIB);
    throw reason;
  }
  const progress = () => {
    throw reason;
  };
  await assert.rejects(box.write("/file", chunks()), reason);
  await assert.rejects(box.write("/file", noise(MIB), { progress }), reason);
  await assert.rejects(box.write("/file", fs.createReadStream(join(root, "missing"))), { code: "ENOENT" });
  assert.deepEqual(snapshot(root), {});
});

test("names keep their bytes", async () => {
  const { box, root } = await folder();
  const names = [...ODD_NAMES, NOT_UTF8, `\ufeff日${NOT_UTF8}本`];
  for (const name of names) {
    await box.write(`/${name}/${name}`, "text");
    await box.move(`/${name}/${name}`, `/${name}/${name}2`);
    assert.equal(fs.readFileSync(raw(join(root, name, `${name}2`)), "utf8"), "text");
    assert.equal(await box.readText(`/${name}/${name}2`), "text");
  }
  assert.deepEqual((await collect(box.list())).map(({ path }) => path).sort(), names.toSorted());
  assert.equal((await box.search("text", `/${NOT_UTF8}`)).matches[0]?.path, `${NOT_UTF8}2`);
  await Promise.all(names.map((name) => box.remove(`/${name}`, { recursive: true })));
  assert.deepEqual(snapshot(root), {});
});

test("a part is read", async () => {
  const { box, root } = await folder();
  plant(root, { file: "one\ntwo\nthree\n", empty: "", latin: Buffer.from([0xe9]) });
  const parts: [ReadOptions, string][] = [
    [{ offset: 4, length: 3 }, "two"],
    [{ offset: 8 }, "three\n"],
    [{ offset: -6 }, "three\n"],
    [{ length: 0 }, ""],
    [{ offset: 99 }, ""],
    [{ offset: 8, length: 99 }, "three\n"],
    [{ lines: [2, 2] }, "two\n"],
    [{ lines: [2] }, "two\nthree\n"],
    [{ tail: 1 }, "three\n"],
    [{ tail: 0 }, ""],
  ];
  for (const [part, want] of parts) {
    assert.deepEqual([part, await box.readText("/file", part), await box.readText("/empty", part)], [part, want, ""]);
  }
  await fails(box.readText("/latin"), "invalid_request", "as text");
  assert.equal(await box.readText("/latin", { encoding: "latin1" }), "é");
});

test("stat describes a file", async () => {
  const { box, root } = await folder();
  await box.write("/file", "text", { mode: 0o640, owner: { uid: 12, gid: 34 } });
  fs.utimesSync(join(root, "file"), 0, 1_500_000_000.5);
  const { type, size, mode, uid, gid, mtime, sha256: digest } = await box.stat("/file", { digest: true });
  assert.deepEqual([type, size, mode, uid, gid], ["file", 4, 0o640, 12, 34]);
  assert.deepEqual([mtime, digest], [new Date(1_500_000_000_500), sha256("text")]);
});

test("conditions are honoured", async () => {
  const { box } = await folder();
  await box.write("/file", "first", { create: true });
  const ifMatch = (await box.stat("/file")).etag;
  await box.write("/file", "second", { ifMatch });
  await assert.rejects(box.write("/file", "third", { ifMatch }), PreconditionFailedError);
  await assert.rejects(box.write("/file", noise(MIB), { ifMatch }), PreconditionFailedError);
  await assert.rejects(box.write("/file", "third", { create: true }), PreconditionFailedError);
  await assert.rejects(box.read("/file", { ifMatch }), PreconditionFailedError);
  await assert.rejects(box.remove("/file", { ifMatch }), PreconditionFailedError);
  await fails(box.write("/file", "third", { ifMatch: "" }), "invalid_request", "not an ETag");
  assert.equal(await box.readText("/file"), "second");
});

test("an edit keeps the rest of the file", async () => {
  const { box } = await folder();
  await box.write("/file", Buffer.from("\xef\xbb\xbfa\r\nb\r\nb\r\n\xff", "latin1"), {
    mode: 0o750,
    owner: { uid: 12, gid: 34 },
  });
  await box.edit("/file", "a\nb", "$&\nd\nb");
  await fails(box.edit("/file", "b", "e"), "conflict", "more than once");
  await fails(box.edit("/file", "z", "e"), "conflict", "not in the file");
  assert.equal((await box.edit("/file", "b", "e", { replaceAll: true })).replacements, 2);
  const { mode, uid } = await box.stat("/file");
  const content = (await box.read("/file")).toString("latin1");
  assert.deepEqual([content, mode, uid], ["\xef\xbb\xbf$&\r\nd\r\ne\r\ne\r\n\xff", 0o750, 12]);
});

test("editors at once lose no edit", async () => {
  const { box } = await folder();
  await box.write("/file", "abcdefgh");
  await Promise.all(Array.from("abcdefgh", (letter) => box.edit("/file", letter, letter.toUpperCase())));
  assert.equal(await box.readText("/file"), "ABCDEFGH");
});

test("a listing has every page, and honours filters", async () => {
  const { box, root } = await folder();
  plant(root, Object.fromEntries(Array.from({ length: 1100 }, (_, index) => [`many/${index}`, ""])));
  plant(root, { "a/b/c.py": "", "a/d.txt": "", ".gitignore": "many" });
  const paths = async (...args: Parameters<typeof box.list>) =>
    (await collect(box.list(...args))).map(({ path }) => path);
  assert.equal(new Set(await paths("/many")).size, 1100);
  assert.deepEqual(await paths("/", { recursive: true, gitignore: true, exclude: "**/*.txt" }), [
    ".gitignore",
    "a",
    "a/b",
    "a/b/c.py",
  ]);
  assert.deepEqual(await paths("/a", { maxDepth: 1 }), ["b", "d.txt"]);

  fs.symlinkSync("d.txt", join(root, "a/.gitignore"));
  const skipped: string[] = [];
  await paths("/a", { recursive: true, gitignore: true, onSkip: ({ path }) => skipped.push(path) });
  assert.deepEqual(skipped, [".gitignore"]);
});

test("a search says when it is cut", async () => {
  const { box, root } = await folder();
  plant(root, { "a.py": "x\nTODO one\ny\n", "b.txt": "todo two\n" });
  const found = await box.search("todo", "/", { ignoreCase: true, include: "*.py", context: 1 });
  assert.deepEqual(
    found.matches.map(({ line, context }) => `${line} ${String(context)}`),
    ["1 true", "2 false", "3 true"],
  );
  assert.equal(found.truncated, false);
  assert.equal((await box.search("o", "/", { fixed: true, limit: 1 })).truncated, true);
});

test("a watch and a follow see changes, until they are left or aborted", async () => {
  const { box, root } = await folder();
  plant(root, { log: "old\nlast\n" });
  const aborter = new AbortController();
  const events = box.watch("/", { include: "*.txt", signal: aborter.signal });
  assert.equal((await take(events)).type, "ready");
  plant(root, { ignored: "", "a b.txt": "" });
  assert.deepEqual(await take(events), { type: "created", path: "a b.txt" });
  const rest = collect(events);
  aborter.abort("enough");
  await assert.rejects(rest, (reason) => reason === "enough");

  let followed = "";
  for await (const { data } of box.follow("/log", { tail: 1 })) {
    followed += data.toString();
    if (data.toString() === "last\n") {
      fs.appendFileSync(join(root, "log"), "new\n");
    } else if (data.length > 0) {
      break;
    }
  }
  assert.equal(followed, "last\nnew\n");
});

test("links are followed only on request", async () => {
  const { box, root } = await folder();
  plant(root, { "real/file": "text" });
  fs.symlinkSync("/real", join(root, "link"));
  await fails(box.read("/link/file"), "symlink");
  await fails(box.write("/link/file", noise(8 * MIB)), "symlink");
  await box.edit("/link/file", "text", "edited", { followLinks: true });
  assert.equal(await box.readText("/link/file", { followLinks: true }), "edited");
  assert.equal((await box.stat("/link")).target, "/real");
});

test("bad arguments change nothing", async () => {
  const { box, root } = await folder();
  plant(root, { file: "text" });
  await fails(box.remove("", { recursive: true }), "invalid_request", "is empty");
  await fails(box.write("/../file", "text"), "invalid_path");
  await fails(box.read("/file", { offset: 1, tail: 1 }), "invalid_request", "only one of");
  for (const name of ["..", "a/b", "a?b", "", undefined as never]) {
    await fails(() => client.sandbox(name), "invalid_request", "not a sandbox's name");
  }
  // @ts-expect-error The option is misspelled, as it can be in JavaScript.
  await fails(box.write("/file", "new", { ifmatch: "1" }), "invalid_request", 'no option "ifmatch"');
  // @ts-expect-error A missing ETag must not make the removal unconditional.
  await fails(box.remove("/file", { ifMatch: null }), "invalid_request", "ifMatch is null");
  await fails(box.read("/file", "utf8"), "invalid_request", "plain object");
  // @ts-expect-error An object is not data.
  await fails(box.write("/file", { a: 1 }), "invalid_request", "cannot be sent");
  // @ts-expect-error Numbers are not chunks.
  await fails(box.write("/file", [1, 2]), "invalid_request", "cannot be sent");
  // @ts-expect-error The new text is missing.
  await fails(box.edit("/file", "text"), "invalid_request", "not a string");
  await assert.rejects(box.remove("/file", { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.deepEqual(snapshot(root), { file: "text" });
});
