/** Holds the local side of a copy to the limits in client.toml, and counts what the copy leaves out. */
import { statfsSync } from "node:fs";

import { failure, quote } from "../shared/errors.js";
import { toBytes } from "../shared/names.js";
import type { Receipt, Skip } from "../shared/receipt.js";

const MAX_LISTED_SKIPS = 1000;

/** The table [limits] of client.toml, under the names that it has there. */
export interface Limits {
  max_bytes: number;
  max_entries: number;
  max_depth: number;
  max_path_bytes: number;
  min_free_bytes: number | undefined;
}

type Ceiling = Exclude<keyof Limits, "min_free_bytes">;

export const DEFAULT_LIMITS: Limits = {
  max_bytes: 256 * 2 ** 30,
  max_entries: 2_000_000,
  max_depth: 256,
  max_path_bytes: 4096,
  min_free_bytes: undefined,
};

export function checkLimit(limits: Limits, setting: Ceiling, amount: number, path: string): void {
  if (amount > limits[setting]) {
    throw failure("limit_exceeded", `${quote(path)} takes the copy past ${setting}, which is ${limits[setting]}`, {
      remedy: `Raise limits.${setting} in client.toml.`,
    });
  }
}

/** Fails if writing this many more bytes would leave too little of the directory's disk free. */
export function checkRoom(limits: Limits, directory: string, size: number): void {
  const disk = statfsSync(directory);
  const free = disk.bavail * disk.bsize;
  const floor = limits.min_free_bytes ?? Math.min(256 << 20, Math.floor((disk.blocks * disk.bsize) / 20));
  if (free - size < floor) {
    const message = `the local disk has ${free} bytes free, and ${floor} must stay free after ${size} more are written`;
    throw failure("no_space", message, { remedy: "Free some space, or lower limits.min_free_bytes in client.toml." });
  }
}

type Skips = Pick<Receipt, "skipped" | "skippedTotal">;

/** Returns the fields of a receipt that list what both sides of a copy have skipped. */
export function joinSkips(sender: Skips, receiver: Skips): Skips {
  return {
    skipped: [...sender.skipped, ...receiver.skipped].slice(0, MAX_LISTED_SKIPS),
    skippedTotal: sender.skippedTotal + receiver.skippedTotal,
  };
}

/** The entries that one pass over a tree has taken and skipped. */
export class Tally {
  readonly limits: Limits;
  readonly #isStrict: boolean;
  #entries = 0;
  files = 0;
  bytes = 0;
  readonly skipped: Skip[] = [];
  skippedTotal = 0;

  constructor(limits: Limits, isStrict = false) {
    this.limits = limits;
    this.#isStrict = isStrict;
  }

  /** Counts an entry before it is read or written. Only a regular file has a size. */
  add(path: string, fileSize?: number): void {
    this.#entries += 1;
    if (fileSize !== undefined) {
      this.files += 1;
      this.bytes += fileSize;
    }
    checkLimit(this.limits, "max_bytes", this.bytes, path);
    checkLimit(this.limits, "max_entries", this.#entries, path);
    checkLimit(this.limits, "max_depth", path.split("/").length, path);
    checkLimit(this.limits, "max_path_bytes", toBytes(path).length, path);
  }

  /** Records that an entry is left out, or fails if the copy is strict. */
  skip(path: string, reason: string, why: string): void {
    const detail = `${quote(path)} ${why}`;
    if (this.#isStrict) {
      throw failure(reason, detail, { remedy: "Nothing was changed. Without strict, the entry is skipped." });
    }
    this.skippedTotal += 1;
    if (this.skipped.length < MAX_LISTED_SKIPS) {
      this.skipped.push({ path, reason, detail });
    }
  }
}
