/** Runs the browser entry in Chromium, from the files of the installed package and with no bundler. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { after, test } from "node:test";

import { chromium } from "playwright-core";
import type { SluiceError } from "sluice/browser";

import { brief, client, type Fault, folder, MIB, noise, plant, rateLimited, sha256, snapshot, through } from "./lab.js";

const IMPORTS = {
  "sluice/browser": "/node_modules/sluice/dist/browser/index.js",
  "@noble/hashes/": "/node_modules/@noble/hashes/",
};
const PAGE = `<script type="importmap">${JSON.stringify({ imports: IMPORTS })}</script><progress></progress>`;
const CONTENT = noise(24 * MIB);
const { box, root } = await folder();

async function contentAt(path: string): Promise<string | Buffer> {
  if (path.endsWith("js")) {
    return readFile(join(process.cwd(), path));
  }
  return path === "/content" ? CONTENT : PAGE;
}

const server = createServer((request, response) => {
  const path = new URL(request.url ?? "", "http://page").pathname;
  response.setHeader("Content-Type", path.endsWith("js") ? "text/javascript" : "text/html");
  contentAt(path).then(
    (content) => response.end(content),
    () => response.writeHead(404).end(),
  );
});
await once(server.listen(0, "127.0.0.1"), "listening");
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
});
after(async () => {
  await browser.close();
  server.close();
});
const page = await browser.newPage({ ignoreHTTPSErrors: true });
await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`);

/** Uploads the first `size` bytes of CONTENT from the page or, without a size, downloads to the page. */
function transfer(link: string, settings: { size?: number; abort?: boolean } = {}) {
  const inPage = async ({ link, size, abort }: typeof settings & { link: string }) => {
    const { upload, download } = await import("sluice/browser");
    const aborter = new AbortController();
    const counts: (number | undefined)[][] = [];
    const progress = (done: number, total: number | undefined) => {
      counts.push([done, total]);
      if (abort) {
        aborter.abort({ code: "my reason" });
      }
    };
    const options = { signal: aborter.signal, progress };
    try {
      if (size !== undefined) {
        const content = await (await fetch("/content")).blob();
        return { outcome: (await upload(link, content.slice(0, size), options)).sha256, counts };
      }
      const digest = await crypto.subtle.digest("SHA-256", await (await download(link, options)).arrayBuffer());
      return {
        outcome: Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join(""),
        counts,
      };
    } catch (error) {
      return { outcome: (error as SluiceError).code, counts };
    }
  };
  return page.evaluate(inPage, { link, ...settings });
}

async function viaProxy(link: string, faults: Fault[], cuts: number[] = []) {
  const { url, report } = await through(box, faults, cuts);
  return { link: link.replace(new URL(link).origin, url), report };
}

test("a page uploads and downloads across cuts", async () => {
  const cuts = [8 * MIB, 23 * MIB];
  const size = CONTENT.length;
  const ticket = await box.uploadTicket("/a b+#日本", { ttlMs: 60_000 });
  const up = await viaProxy(ticket.link, [], cuts);
  const sent = await transfer(up.link, { size });
  assert.equal(snapshot(root)["a b+#日本"], brief(CONTENT));
  assert.equal((await client.wait(ticket.work)).bytes, size);

  const down = await viaProxy((await box.downloadTicket("/a b+#日本")).link, [], cuts);
  const received = await transfer(down.link);
  for (const [{ outcome, counts }, proxy] of [
    [sent, up],
    [received, down],
  ] as const) {
    const report = await proxy.report();
    assert.deepEqual([outcome, counts.at(-1), report.cuts], [sha256(CONTENT), [size, size], 2]);
    assert.ok(counts.length > 1);
    assert.ok(report.resumed > 0, "each request started over");
  }
});

test("an empty file travels, and an upload whose answer is lost still gives its receipt", async () => {
  for (const size of [0, 1000]) {
    const { link, report } = await viaProxy((await box.uploadTicket("/small")).link, [
      { match: "^PUT", action: "lose_response", times: 2 },
    ]);
    const digest = sha256(CONTENT.subarray(0, size));
    assert.equal((await transfer(link, { size })).outcome, digest);
    assert.notDeepEqual((await report()).fired, [0]);
    assert.equal((await transfer((await box.downloadTicket("/small")).link)).outcome, digest);
  }
});

test("a page waits for the rate limit of the key that made its ticket", async () => {
  plant(root, { awaited: noise(5000) });
  const [up, down] = [await rateLimited(), await rateLimited()];
  const upTicket = await up.limited.sandbox(box.name).uploadTicket("/delayed");
  const downTicket = await down.limited.sandbox(box.name).downloadTicket("/awaited");
  await Promise.all([up.exhaust(), down.exhaust()]);
  const results = await Promise.all([transfer(upTicket.link, { size: 5000 }), transfer(downTicket.link)]);
  assert.deepEqual(
    results.map(({ outcome }) => outcome),
    [sha256(noise(5000)), sha256(noise(5000))],
  );
});

test("a changed byte is noticed in both directions", async () => {
  plant(root, { honest: noise(5000) });
  const up = await viaProxy((await box.uploadTicket("/changed")).link, [
    { match: "^PUT", action: "corrupt_request", after: 9 },
  ]);
  assert.equal((await transfer(up.link, { size: 5000 })).outcome, "digest_mismatch");
  await assert.rejects(box.stat("/changed"), { code: "not_found" });
  const down = await viaProxy((await box.downloadTicket("/honest")).link, [
    { match: "^GET", action: "corrupt_response", after: 9 },
  ]);
  assert.equal((await transfer(down.link)).outcome, "digest_mismatch");
});

test("a receipt for other bytes is not believed", async () => {
  const receipt = { id: "1", state: "done", sha256: sha256("other"), skipped: [] };
  const headers = { "Access-Control-Allow-Origin": "*" };
  const fault = { match: "^PUT", action: "answer", status: 200, headers, body: JSON.stringify(receipt) };
  const { link } = await viaProxy((await box.uploadTicket("/other")).link, [fault]);
  assert.equal((await transfer(link, { size: 9 })).outcome, "digest_mismatch");
});

test("a ticket holds to its terms, and an abort gives its reason", async () => {
  plant(root, { file: noise(MIB) });
  const digest = sha256(noise(MIB));
  assert.equal(
    (await transfer((await box.uploadTicket("/large", { maxBytes: 10 })).link, { size: 11 })).outcome,
    "limit_exceeded",
  );
  const single = await box.downloadTicket("/file");
  assert.deepEqual(
    [(await transfer(single.link)).outcome, (await transfer(single.link)).outcome],
    [digest, "not_found"],
  );
  const reusable = await box.downloadTicket("/file", { reusable: true });
  assert.equal((await transfer(reusable.link, { abort: true })).outcome, "my reason");
  assert.equal((await transfer(reusable.link)).outcome, digest);
  await client.cancel(reusable.work);
  assert.equal((await transfer(reusable.link)).outcome, "not_found");
  assert.equal(
    (await transfer((await box.uploadTicket("/aborted")).link, { size: MIB, abort: true })).outcome,
    "my reason",
  );
});

// test/sdks compiles this block of docs/guides/typescript.md.
test("the manual's page uploads a file", async () => {
  const { link } = await box.uploadTicket("/chosen");
  await page.route("**/upload-link", (route) => route.fulfill({ body: link }));
  const useManual = async (module: string) => {
    const { send } = (await import(module)) as { send: (file: Blob, bar: unknown) => Promise<void> };
    const bar = document.querySelector("progress");
    await send(new File(["text"], "name"), bar);
    return bar?.value;
  };
  assert.deepEqual([await page.evaluate(useManual, "/manual/browser.mjs"), snapshot(root).chosen], [1, "text"]);
});
