/** Controls the lab that test/sdks starts: a real hub, agent and Docker, and proxies that misbehave. */
import assert from "node:assert/strict";
import { createCipheriv, createHash } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Client, type Sandbox, SluiceError } from "sluice";

export const MIB = 1 << 20;
export const ODD_NAMES = [
  "a b",
  "a+b",
  "#1",
  "50%25",
  "q?x=1&y",
  "日本語",
  "привет",
  "مرحبا",
  "😀",
  "line\nbreak",
  "-rf",
  "\\a",
  "c:d",
];
/** The SDK's form of the name whose bytes are "caf" and 0xE9. */
export const NOT_UTF8 = "caf\udce9";
export const CONFIG = fs.readFileSync(process.env.SLUICE_CONFIG ?? "", "utf8");

function setting(name: string): string {
  return JSON.parse(new RegExp(`^${name} = (".*")`, "m").exec(CONFIG)?.[1] ?? "") as string;
}

export const HUB = setting("url");
export const KEY = setting("key");
export const CA = setting("ca");

export const client = new Client();

const scratch = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "sluice-test-")));
after(() => {
  fs.rmSync(scratch, { recursive: true });
});

export function tempDir(): string {
  return fs.mkdtempSync(join(scratch, "dir"));
}

/** Makes a POST if there is a body, and otherwise a GET. */
export async function ask<T>(route: string, body?: object): Promise<T> {
  const response = await fetch(
    `${process.env.SLUICE_LAB ?? ""}${route}`,
    body && { method: "POST", body: JSON.stringify(body) },
  );
  const text = await response.text();
  assert.ok(response.ok, text);
  return JSON.parse(text) as T;
}

/** Returns a new sandbox, and the directory in which the test sees its files. */
export async function folder(): Promise<{ box: Sandbox; root: string }> {
  const { name, dir } = await ask<{ name: string; dir: string }>("/folders", {});
  return { box: client.sandbox(name), root: dir };
}

export async function container(image: "busy" | "bare"): Promise<Sandbox> {
  const { name } = await ask<{ name: string }>("/containers", { image, workdir: "/home/job" });
  return client.sandbox(name);
}

export interface Fault {
  match: string;
  action: string;
  times?: number;
  after?: number;
  status?: number;
  headers?: Record<string, string>;
  body?: string;
  tar?: string;
}

interface Report {
  fired: number[];
  cuts: number;
  resumed: number;
  requests: string[];
}

/** Returns a sandbox behind a new proxy, which has some faults and cuts all connections at some counts of bytes. */
export async function through(box: Sandbox, faults: Fault[], cuts: number[] = []) {
  const { id, url, ca_file } = await ask<{ id: string; url: string; ca_file: string }>("/proxies", { faults, cuts });
  const proxied = new Client({ url, caFile: ca_file }).sandbox(box.name);
  return { proxied, url, caFile: ca_file, report: () => ask<Report>(`/proxies/${id}`) };
}

/** Returns a client whose key may make one request in a second, and a function that uses up that key's allowance. */
export async function rateLimited() {
  const { secret } = await client.createKey(["read", "write", "exec"], { rateLimit: 1 });
  return { limited: new Client({ key: secret }), exhaust: () => ask("/keys/exhaust", { secret }) };
}

/** Returns bytes that look random, and are the same each time. */
export function noise(size: number): Buffer {
  return createCipheriv("aes-128-ctr", Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(size));
}

/** Returns the bytes of a name on the disk. */
export function raw(path: string): Buffer {
  return Buffer.from(
    path
      .split("\udce9")
      .map((part) => Buffer.from(part).toString("latin1"))
      .join("\xe9"),
    "latin1",
  );
}

export function plant(root: string, files: Record<string, string | Buffer>): void {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(raw(dirname(join(root, name))), { recursive: true });
    fs.writeFileSync(raw(join(root, name)), content);
  }
}

/** Maps each name below a directory to "dir", a link's target, or a file's content. A large file has its digest. */
export function snapshot(root: string, directory = ""): Record<string, string> {
  const found: Record<string, string> = {};
  for (const bytes of fs.readdirSync(raw(join(root, directory)), "buffer")) {
    const name = join(directory, bytes.toString().replaceAll("\ufffd", "\udce9"));
    const path = raw(join(root, name));
    const status = fs.lstatSync(path);
    if (status.isDirectory()) {
      Object.assign(found, { [name]: "dir" }, snapshot(root, name));
    } else if (status.isSymbolicLink()) {
      found[name] = `-> ${fs.readlinkSync(path)}`;
    } else {
      found[name] = status.isFile() ? brief(fs.readFileSync(path)) : "special";
    }
  }
  return found;
}

export function sha256(content: string | Uint8Array): string {
  return createHash("sha256").update(content).digest("hex");
}

/** Stands for some content in an assertion, which could not print a large difference. */
export function brief(content: Buffer): string {
  return content.length > 200 ? sha256(content) : content.toString();
}

/** Checks that a call fails with a code, and with a text in its message or remedy. */
export async function fails(call: Promise<unknown> | (() => unknown), code: string, text = ""): Promise<SluiceError> {
  try {
    await (typeof call === "function" ? call() : call);
  } catch (error) {
    assert.ok(error instanceof SluiceError, String(error));
    assert.equal(error.code, code, String(error));
    assert.ok(String(error).includes(text), String(error));
    return error;
  }
  assert.fail(`the call did not fail with ${code}`);
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const collected = [];
  for await (const item of items) {
    collected.push(item);
  }
  return collected;
}

export async function take<T>(items: AsyncIterator<T, void>): Promise<T> {
  const next = await items.next();
  assert.ok(!next.done);
  return next.value;
}

export async function eventually(condition: () => Promise<boolean>): Promise<void> {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "the condition never held");
    await setTimeout(10);
  }
}
