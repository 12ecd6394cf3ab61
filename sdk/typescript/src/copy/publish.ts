/** Makes a finished download durable, and moves it into place. */
import type { Stats } from "node:fs";
import { lstat, mkdir, open, opendir, readdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";

import * as encode from "../encode.js";
import { failure, messageOf, quote } from "../shared/errors.js";
import { hasErrno } from "./disk.js";

/** Many flushes at once share their commits, and are several times faster. */
const FLUSHES_AT_ONCE = 16;

export async function statusOf(path: string): Promise<Stats | undefined> {
  try {
    return await lstat(path);
  } catch (error) {
    if (hasErrno(error, "ENOENT")) {
      return undefined;
    }
    throw error;
  }
}

export async function publishFile(staged: string, target: string): Promise<void> {
  const existing = await statusOf(target);
  if (existing && !existing.isFile() && !existing.isSymbolicLink() && !existing.isDirectory()) {
    const message = `${quote(target)} is a device, a FIFO or a socket, which a download would replace`;
    throw failure("not_regular", message, { remedy: "Write the pieces from readStream() to it." });
  }
  await mkdir(dirname(target), { recursive: true });
  await rename(staged, encode.bytes(target));
  await flush(dirname(target)).catch((error: unknown) => {
    // A directory that may be written but not read cannot be flushed, and the file is in place.
    if (!hasErrno(error, "EACCES")) {
      throw error;
    }
  });
}

/** Merges a tree into its destination. A destination that does not exist yet appears in one step. */
export async function publishTree(staged: string, destination: string, signal: AbortSignal | undefined): Promise<void> {
  await flushAll(filesAndDirectories(staged), signal);
  // Every clash is found before anything is moved.
  await forEachMove(staged, destination, () => Promise.resolve());
  signal?.throwIfAborted();
  await mkdir(dirname(destination), { recursive: true });
  const changed = new Set<string>();
  try {
    await forEachMove(staged, destination, async (from, to) => {
      await rename(from, to);
      changed.add(dirname(to));
    });
  } catch (cause) {
    if (changed.size === 0) {
      throw cause;
    }
    throw failure("partial", `only a part of the copy was moved into place: ${messageOf(cause)}`, { cause });
  }
  await flushAll(changed, undefined);
}

/** Finds the renames that merge a staged entry into its target, and fails where a file and a directory clash. */
async function forEachMove(staged: string, target: string, move: (from: string, to: string) => Promise<void>) {
  const remedy = "Nothing was changed. Move it away, or choose another destination.";
  const existing = await statusOf(target);
  const isDirectory = existing !== undefined && (await lstat(staged)).isDirectory();
  if (existing?.isDirectory() && isDirectory) {
    for (const name of await readdir(staged)) {
      await forEachMove(join(staged, name), join(target, name), move);
    }
  } else if (existing?.isDirectory()) {
    throw failure("is_a_directory", `${quote(target)} is a directory, and the copy has a file there`, { remedy });
  } else if (isDirectory) {
    throw failure("not_a_directory", `${quote(target)} is not a directory, and the copy has one there`, { remedy });
  } else {
    await move(staged, target);
  }
}

async function* filesAndDirectories(directory: string): AsyncGenerator<string> {
  for await (const entry of await opendir(directory)) {
    if (entry.isDirectory()) {
      yield* filesAndDirectories(join(directory, entry.name));
    } else if (entry.isFile()) {
      yield join(directory, entry.name);
    }
  }
  yield directory;
}

async function flushAll(paths: Iterable<string> | AsyncIterable<string>, signal: AbortSignal | undefined) {
  const batch = [];
  for await (const path of paths) {
    signal?.throwIfAborted();
    batch.push(path);
    if (batch.length === FLUSHES_AT_ONCE) {
      await Promise.all(batch.splice(0).map(flush));
    }
  }
  await Promise.all(batch.map(flush));
}

async function flush(path: string): Promise<void> {
  // Windows can flush neither a directory nor a file that is open only for reading.
  if (process.platform !== "win32") {
    await using file = await open(path);
    await file.sync();
  }
}
