/**
 * Unpacks a tar from a sandbox or a bundle, which may be hostile, into a new directory.
 *
 * The tar library's safe mode writes the files and directories. That mode has been fooled by chains of symlinks more
 * than once, so no symlink exists while it runs: the links are made last, and only those whose text cannot lead out of
 * the tree. The library is given one entry at a time, so that each check sees the effect of all earlier entries.
 */
import { chmodSync, lstatSync, mkdirSync, type Stats, symlinkSync, utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";

import { UnpackSync } from "tar";

import * as encode from "../encode.js";
import { failure, quote } from "../shared/errors.js";
import { isUnicode } from "../shared/names.js";
import { hasErrno } from "./disk.js";
import { checkRoom, type Tally } from "./limits.js";
import { badArchive, type Member, members, readExactly } from "./members.js";
import { headerBlock, metaEntry, padding } from "./pax.js";

const PIECE_SIZE = 1 << 20;
const IS_WINDOWS = process.platform === "win32";

/** `archive` is the descriptor of the tar. */
export async function unpack(
  archive: number,
  into: string,
  tally: Tally,
  signal: AbortSignal | undefined,
): Promise<void> {
  const unpacker = new Unpacker(archive, into, tally, signal);
  try {
    for (const member of members(archive)) {
      await unpacker.take(member);
      await yieldToEventLoop(signal);
    }
    unpacker.finish();
  } catch (error) {
    throw hasErrno(error, "ENOTDIR", "EEXIST") ? badArchive("it has an entry inside a file") : error;
  }
}

/** The steps on the disk are synchronous and short. Between them, the rest of the program gets its turn. */
async function yieldToEventLoop(signal: AbortSignal | undefined): Promise<void> {
  await setImmediate();
  signal?.throwIfAborted();
}

class Unpacker {
  readonly #archive: number;
  readonly #into: string;
  readonly #tally: Tally;
  readonly #signal: AbortSignal | undefined;
  readonly #extractor: UnpackSync;
  readonly #buffer = Buffer.allocUnsafeSlow(PIECE_SIZE);
  readonly #links: Member[] = [];
  readonly #directories: Member[] = [];
  #failure: Error | undefined;

  constructor(archive: number, into: string, tally: Tally, signal: AbortSignal | undefined) {
    this.#archive = archive;
    this.#into = into;
    this.#tally = tally;
    this.#signal = signal;
    this.#extractor = new UnpackSync({
      cwd: into,
      strict: true,
      preserveOwner: false,
      noMtime: true,
      maxDepth: Infinity,
    });
    this.#extractor.on("error", (error: Error) => {
      this.#failure ??= "syscall" in error ? error : badArchive(error.message);
    });
  }

  async take(given: Member): Promise<void> {
    if (!isBelow(given.name) || `${given.name}${given.target}`.includes("\0")) {
      throw badArchive(`the name ${quote(given.name)} leads outside it`);
    }
    const member = { ...given, name: namesIn(given.name).join("/") };
    const { name, type, target } = member;
    if (!isWritable(name) || (type === "Link" && !isWritable(target))) {
      this.#tally.skip(name, "invalid_path", "has a name that is not UTF-8, or that the local disk forbids");
      return;
    }
    const existing = this.#status(name);
    if (existing && !(type === "Directory" && existing.isDirectory())) {
      this.#tally.skip(name, "conflict", "has a name that the local disk takes for another");
    } else if (type === "Directory") {
      this.#tally.add(name);
      this.#begin(name, "Directory", 0);
      this.#directories.push(member);
    } else if (type === "SymbolicLink") {
      this.#takeSymlink(member);
    } else if (type === "File") {
      await this.#takeFile(member);
    } else {
      this.#takeOther(member);
    }
  }

  #status(name: string): Stats | undefined {
    return lstatSync(join(this.#into, name), { throwIfNoEntry: false });
  }

  #takeSymlink(link: Member): void {
    if (staysInside(link)) {
      this.#tally.add(link.name);
      this.#links.push(link);
    } else {
      this.#tally.skip(link.name, "symlink", `is a link to ${quote(link.target)}, which could lead out of the copy`);
    }
  }

  async #takeFile({ name, size, offset, mode, mtime }: Member): Promise<void> {
    this.#tally.add(name, size);
    checkRoom(this.#tally.limits, this.#into, size);
    this.#begin(name, "File", size);
    const paddedSize = size + padding(size);
    try {
      for (let done = 0; done < paddedSize; done += PIECE_SIZE) {
        this.#feed(readExactly(this.#archive, this.#buffer.subarray(0, paddedSize - done), offset + done));
        await yieldToEventLoop(this.#signal);
      }
    } catch (error) {
      // The library closes the file only at the end of its entry, or of the archive.
      if (this.#failure === undefined) {
        this.#extractor.end();
      }
      throw error;
    }
    // The library does not notice a write that a full disk cuts short.
    if (this.#status(name)?.size !== size) {
      throw failure("no_space", `the local disk took only a part of ${quote(name)}`);
    }
    chmodSync(join(this.#into, name), (mode & 0o755) | 0o600);
    this.#setTime(name, mtime);
  }

  #takeOther({ name, type, target }: Member): void {
    const original = type === "Link" && isBelow(target) ? this.#status(target) : undefined;
    if (original?.isFile()) {
      this.#tally.add(name, original.size);
      this.#feed(metaEntry("NextFileHasLongLinkpath", Buffer.from(`./${target}`)));
      this.#begin(name, "Link", 0);
    } else {
      this.#tally.skip(name, "not_regular", "is a FIFO, a device, or a hard link to something that is not a file");
    }
  }

  /** Gives the library the header of an entry. It reads a name in GNU's form exactly, even one with a line break. */
  #begin(name: string, type: "File" | "Directory" | "Link", size: number): void {
    // Without the dot, the library would take a name such as "c:d" for an absolute path.
    this.#feed(metaEntry("NextFileHasLongPath", Buffer.from(`./${name}`)));
    const mode = type === "Directory" ? 0o755 : 0o600;
    this.#feed(headerBlock({ path: "entry", type, size, mode, linkpath: type === "Link" ? "original" : undefined }));
  }

  #feed(blocks: Buffer): void {
    this.#extractor.write(blocks);
    if (this.#failure) {
      throw this.#failure;
    }
  }

  #setTime(name: string, mtime: Date | undefined): void {
    if (mtime) {
      utimesSync(join(this.#into, name), mtime, mtime);
    }
  }

  /** Makes the symlinks, and then gives the directories their modes, and the times that each new entry has changed. */
  finish(): void {
    // Every link's parent must be a real directory before the first link exists.
    for (const { name } of this.#links) {
      mkdirSync(dirname(join(this.#into, name)), { recursive: true });
    }
    for (const { name, target } of this.#links) {
      if (this.#status(name)) {
        this.#tally.skip(name, "conflict", "has the name of another entry");
      } else {
        symlinkSync(encode.bytes(target), join(this.#into, name));
      }
    }
    for (const { name, mode, mtime } of this.#directories) {
      chmodSync(join(this.#into, name), (mode & 0o755) | 0o700);
      this.#setTime(name, mtime);
    }
  }
}

/** The library takes names only as strings, and on Windows it would replace the characters that are forbidden there. */
function isWritable(name: string): boolean {
  return isUnicode(name) && !(IS_WINDOWS && /[<>:"|?*\\]/.test(name));
}

function isAbsolute(path: string): boolean {
  return path.startsWith("/") || (IS_WINDOWS && /[:\\]/.test(path));
}

function namesIn(path: string): string[] {
  return path.split("/").filter((name) => name !== "" && name !== ".");
}

function isBelow(path: string): boolean {
  return !path.startsWith("/") && !namesIn(path).includes("..");
}

/** Tells whether a link first climbs no higher than the top of the tree, and then only descends. */
function staysInside({ name, target }: Member): boolean {
  const names = namesIn(target);
  const levelsUp = names.lastIndexOf("..") + 1;
  const climbsFirst = names.slice(0, levelsUp).every((step) => step === "..");
  return target !== "" && !isAbsolute(target) && climbsFirst && levelsUp < namesIn(name).length;
}
