/** Reads a local file, or packs a local directory as a tar, for an upload. */
import { type BigIntStats, constants } from "node:fs";
import { type FileHandle, lstat, open, readdir, readlink, stat } from "node:fs/promises";
import { basename, join } from "node:path";

import * as encode from "../encode.js";
import { failure, quote } from "../shared/errors.js";
import { fromBytes } from "../shared/names.js";
import { BLOCK_SIZE } from "../source.js";
import { diskError, hasErrno, onDisk, resolveLocal, STAGING_PREFIX } from "./disk.js";
import type { Filter } from "./filter.js";
import { type Limits, Tally } from "./limits.js";
import { encodeRecords, headerBlock, metaEntry, padding, TAR_BLOCK } from "./pax.js";

/** A name that has just become a link or a FIFO must not be followed or waited for. */
const OPEN_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;
const NS_PER_SECOND = 1_000_000_000n;

interface Found {
  name: string;
  status: BigIntStats;
}

interface Settings {
  filter: Filter;
  limits: Limits;
  strict: boolean | undefined;
  signal: AbortSignal | undefined;
}

/** The local side of one upload. */
export class Packer {
  readonly name: string;
  /** How much of the files' content has been read so far. */
  bytesRead = 0;
  readonly #path: string;
  readonly #status: BigIntStats;
  readonly #settings: Settings;
  #tally: Tally;

  static async open(local: string, settings: Settings): Promise<Packer> {
    const path = await resolveLocal(local);
    const status = await onDisk(() => stat(path, { bigint: true }));
    if (!status.isDirectory() && !status.isFile()) {
      const remedy = "Pass a stream to write().";
      throw failure("not_regular", `${quote(local)} is neither a file nor a directory`, { remedy });
    }
    return new Packer({ name: basename(local), status }, path, settings);
  }

  private constructor({ name, status }: Found, path: string, settings: Settings) {
    this.name = name;
    this.#path = path;
    this.#status = status;
    this.#settings = settings;
    this.#tally = new Tally(settings.limits);
  }

  get isDirectory(): boolean {
    return this.#status.isDirectory();
  }

  get filesRead(): number {
    return this.#tally.files;
  }

  /** Returns the name that a file gets inside a directory. Of a directory, only the contents are sent. */
  nameJson(): string | object | undefined {
    return this.isDirectory ? undefined : encode.pathJson(this.name);
  }

  shape(): object {
    const { mode, mtimeNs, size } = this.#status;
    return {
      format: this.isDirectory ? "tar" : "file",
      mode: Number(mode) & 0o777,
      mtime: rfc3339(mtimeNs),
      size: this.isDirectory ? undefined : Number(size),
    };
  }

  async selectsAnything(): Promise<boolean> {
    if (!this.isDirectory) {
      return this.#settings.filter.selects(this.name);
    }
    const first = await onDisk(() => this.#walk("", new Tally(this.#settings.limits), []).next());
    return !first.done;
  }

  /** Returns the sum of the sizes of the files that are sent. */
  async measure(): Promise<number> {
    if (!this.isDirectory) {
      return Number(this.#status.size);
    }
    return onDisk(async () => {
      let total = 0;
      for await (const { status } of this.#walk("", new Tally(this.#settings.limits), [])) {
        total += status.isFile() ? Number(status.size) : 0;
      }
      return total;
    });
  }

  /** Returns what has been left out, as the hub takes it. The list must fit in a request of 64 KiB. */
  skips(): object {
    const skipped = [];
    let room = 32 << 10;
    for (const { path, reason, detail } of this.#tally.skipped) {
      const skip = { path: "", path_b64: encode.bytes(path).toString("base64"), reason, detail };
      room -= Buffer.byteLength(JSON.stringify(skip));
      if (room < 0) {
        break;
      }
      skipped.push(skip);
    }
    return { skipped, skipped_total: this.#tally.skippedTotal };
  }

  /** Yields what is sent, from its first byte. A piece is valid only until the next one is taken. */
  async *pieces(): AsyncGenerator<Uint8Array> {
    this.#tally = new Tally(this.#settings.limits, this.#settings.strict);
    this.bytesRead = 0;
    const buffer = Buffer.allocUnsafeSlow(BLOCK_SIZE);
    try {
      yield* this.isDirectory ? this.#tar(buffer) : this.#file(buffer);
    } catch (error) {
      throw diskError(error);
    }
  }

  async *#file(buffer: Buffer): AsyncGenerator<Uint8Array> {
    const size = Number(this.#status.size);
    this.#tally.add(this.name, size);
    await using file = await open(this.#path, OPEN_FLAGS);
    yield* this.#content(file, this.name, size, buffer);
  }

  async *#tar(buffer: Buffer): AsyncGenerator<Uint8Array> {
    for await (const found of this.#walk("", this.#tally, [])) {
      try {
        yield* this.#member(found, buffer);
      } catch (error) {
        skipIfVanished(this.#tally, found.name, error);
      }
    }
    yield Buffer.alloc(2 * TAR_BLOCK);
  }

  /** Returns the path of an entry as bytes, because a string cannot name a file whose name is not UTF-8. */
  #locate(name: string): Buffer {
    return encode.bytes(join(this.#path, name));
  }

  /** Yields the selected entries in order. A directory that is not selected is sent if something in it is. */
  async *#walk(directory: string, tally: Tally, unsentParents: Found[]): AsyncGenerator<Found> {
    const { filter, signal } = this.#settings;
    const bases = (await readdir(this.#locate(directory), "buffer")).map(fromBytes);
    for (const base of bases.sort()) {
      signal?.throwIfAborted();
      const name = directory ? `${directory}/${base}` : base;
      const isSelected = filter.selects(name);
      if (base.startsWith(STAGING_PREFIX) || !(isSelected || filter.maySelectBelow(name))) {
        continue;
      }
      try {
        const status = await lstat(this.#locate(name), { bigint: true });
        if (status.isDirectory() && status.dev !== this.#status.dev) {
          tally.skip(name, "mount_boundary", "is another mount");
          continue;
        }
        if (isSelected && !(status.isDirectory() || status.isFile() || status.isSymbolicLink())) {
          tally.skip(name, "not_regular", "is a FIFO, a socket or a device");
          continue;
        }
        unsentParents.push({ name, status });
        if (isSelected) {
          yield* unsentParents.splice(0);
        }
        if (status.isDirectory()) {
          yield* this.#walk(name, tally, unsentParents);
        }
      } catch (error) {
        skipIfVanished(tally, name, error);
      }
      if (unsentParents.at(-1)?.name === name) {
        unsentParents.pop();
      }
    }
  }

  async *#member(found: Found, buffer: Buffer): AsyncGenerator<Uint8Array> {
    const { name, status } = found;
    if (!status.isFile()) {
      const target = status.isSymbolicLink() ? fromBytes(await readlink(this.#locate(name), "buffer")) : undefined;
      this.#tally.add(name);
      yield target === undefined ? header(found, "Directory", {}) : header(found, "SymbolicLink", { linkpath: target });
      return;
    }
    await using file = await open(this.#locate(name), OPEN_FLAGS);
    const { size } = await file.stat();
    this.#tally.add(name, size);
    yield header(found, "File", { size: String(size) });
    yield* this.#content(file, name, size, buffer);
    yield Buffer.alloc(padding(size));
  }

  async *#content(file: FileHandle, name: string, size: number, buffer: Buffer): AsyncGenerator<Uint8Array> {
    let left = size;
    while (left > 0) {
      const { bytesRead } = await file.read(buffer, 0, Math.min(left, buffer.length));
      if (bytesRead === 0) {
        const message = `${quote(name)} shrank while it was read`;
        throw failure("source_changed", message, { remedy: "Nothing was changed.", retryable: true });
      }
      left -= bytesRead;
      this.bytesRead += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  }
}

function skipIfVanished(tally: Tally, name: string, error: unknown): void {
  if (!hasErrno(error, "ENOENT")) {
    throw error;
  }
  tally.skip(name, "not_found", "vanished during the copy");
}

/** Returns the headers of an entry. Its name, time and size are all in PAX records, which can hold any value. */
function header({ name, status }: Found, type: "File" | "Directory" | "SymbolicLink", records: object): Buffer {
  const extended = encodeRecords({ path: name, mtime: decimalSeconds(status.mtimeNs), ...records });
  const basic = headerBlock({ path: "entry", type, mode: Number(status.mode) & 0o777, size: 0 });
  return Buffer.concat([metaEntry("ExtendedHeader", extended), basic]);
}

function nineDigits(nanoseconds: bigint): string {
  return String(nanoseconds).padStart(9, "0");
}

function decimalSeconds(nanoseconds: bigint): string {
  if (nanoseconds < 0n) {
    return `-${decimalSeconds(-nanoseconds)}`;
  }
  return `${nanoseconds / NS_PER_SECOND}.${nineDigits(nanoseconds % NS_PER_SECOND)}`;
}

function rfc3339(nanoseconds: bigint): string {
  const fraction = ((nanoseconds % NS_PER_SECOND) + NS_PER_SECOND) % NS_PER_SECOND;
  const wholeSecond = new Date(Number((nanoseconds - fraction) / 1_000_000n));
  return wholeSecond.toISOString().replace("000Z", `${nineDigits(fraction)}Z`);
}
