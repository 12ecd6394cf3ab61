import assert from "node:assert/strict";
import * as fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { SluiceError } from "sluice";
import { Header, type HeaderData } from "tar";

import { ask, folder, plant, snapshot, tempDir, through } from "./lab.js";

const { box } = await folder();
const dir = tempDir();
const outside = join(dir, "outside");
plant(dir, { "outside/secret": "secret" });

function stateOutside(): unknown {
  const times = [outside, join(outside, "secret")].map((path) => fs.statSync(path, { bigint: true }).ctimeNs);
  return [snapshot(outside), times];
}

/** Downloads a tar, checks that it did no harm, and returns the error's code or else the skips. */
async function outcomeOf(tar: string): Promise<string> {
  const before = stateOutside();
  const destination = join(dir, "destination");
  const { proxied, report } = await through(box, [{ match: "^POST /v1/work$", action: "replace_output", tar }]);
  const result = await proxied.download("/", destination).catch((error: unknown) => {
    assert.ok(error instanceof SluiceError, String(error));
    return error;
  });
  assert.deepEqual([(await report()).fired, stateOutside()], [[1], before]);
  if (result instanceof SluiceError) {
    assert.deepEqual(fs.readdirSync(dir), ["outside"]);
    return result.code;
  }
  try {
    for (const [name, content] of Object.entries(snapshot(destination))) {
      const path = join(destination, name);
      const { mode, uid } = fs.lstatSync(path);
      assert.deepEqual([mode & 0o6000, uid], [0, process.getuid?.()]);
      assert.notEqual(content, "special");
      assert.ok(!fs.existsSync(path) || fs.realpathSync.native(path).startsWith(destination), `${name} leads outside`);
    }
  } finally {
    fs.rmSync(destination, { recursive: true });
  }
  assert.deepEqual(fs.readdirSync(dir), ["outside"]);
  return result.skipped.map(({ path, reason }) => `${path} ${reason}`).join(", ");
}

/** One guard often covers for another. The exact outcome shows that the first one held. */
const OUTCOMES: Partial<Record<string, string>> = {
  "a name that climbs": "bad_archive",
  "a name that climbs from a directory": "bad_archive",
  "an absolute name": "bad_archive",
  "a link that climbs by one": "a symlink",
  "a link that climbs through a link": "b symlink",
  "a link below a link": "a conflict",
  "an absolute hard link": "a not_regular",
  "a hard link that climbs": "a not_regular",
  "a hard link that lifts a link": "c not_regular",
  "a device and a FIFO": "null not_regular, fifo not_regular",
};

test("a hostile tar changes nothing outside its destination", async (t) => {
  const tars = await ask<{ name: string; tar: string }[]>(`/hostile-tars?outside=${encodeURIComponent(outside)}`);
  assert.ok(Object.keys(OUTCOMES).every((name) => tars.some((tar) => tar.name === name)));
  for (const { name, tar } of tars) {
    await t.test(name, async () => {
      const outcome = await outcomeOf(tar);
      assert.equal(outcome, OUTCOMES[name] ?? outcome);
    });
  }
});

function entry(fields: HeaderData, content = ""): Buffer {
  const blocks = Buffer.alloc(content ? 1024 : 512);
  new Header({ type: "File", size: content.length, ...fields }).encode(blocks);
  blocks.write(content, 512);
  return blocks;
}

test("a tar that is damaged or contradicts itself is refused, or its skips are reported", async () => {
  const end = Buffer.alloc(1024);
  const file = entry({ path: "a" }, "text");
  const link = (path: string, linkpath: string) => entry({ path, type: "SymbolicLink", linkpath });
  const pax = (records: string) => entry({ path: "pax", type: "ExtendedHeader" }, records);
  const cases: [string, Buffer[], string][] = [
    ["it has no end", [file], "bad_archive"],
    ["a file is cut short", [entry({ path: "a", size: 2 ** 32 }), end], "bad_archive"],
    ["a checksum is wrong", [Buffer.from("b"), file.subarray(1), end], "bad_archive"],
    ["a record is damaged", [pax("99 path=b\n"), file, end], "bad_archive"],
    ["a name has a NUL", [pax("12 path=b\0c\n"), file, end], "bad_archive"],
    [
      "a name in GNU's form climbs",
      [entry({ path: "x", type: "NextFileHasLongPath" }, "../b"), file, end],
      "bad_archive",
    ],
    ["a file is sparse", [pax("22 GNU.sparse.major=1\n"), file, end], "bad_archive"],
    ["a name climbs between backslashes", [entry({ path: "a\\..\\b" }), end], "bad_archive"],
    ["a file is inside a file", [file, entry({ path: "a/b" }), end], "bad_archive"],
    ["a link is inside a file", [link("a/b", "c"), file, end], "bad_archive"],
    [
      "a deep link climbs through a link",
      [link("d/e/top", "../.."), link("d/e/out", "top/../outside"), end],
      "d/e/out symlink",
    ],
    ["a name comes twice", [file, file, end], "a conflict"],
  ];
  for (const [name, blocks, want] of cases) {
    assert.equal(await outcomeOf(Buffer.concat(blocks).toString("base64")), want, name);
  }
});
