/** Holds a download in a private directory on its destination's filesystem, until it is whole and verified. */
import { chmod, type FileHandle, mkdir, mkdtemp, open, rm } from "node:fs/promises";
import { dirname, join } from "node:path";

import { type Compression, compressionOfTar, decompressed } from "./decompress.js";
import { onDisk, resolveLocal, STAGING_PREFIX } from "./disk.js";
import { checkLimit, checkRoom, type Limits, type Tally } from "./limits.js";
import { publishFile, publishTree, statusOf } from "./publish.js";
import { unpack } from "./unpack.js";

const WRITE_SIZE = 1 << 20;
/** The disk is given its work as the bytes arrive, so that the last flush is short. */
const FLUSH_EVERY = 32 << 20;

/** Disposing of it removes whatever has not been moved into place. */
export class Staging implements AsyncDisposable {
  readonly #destination: string;
  readonly #directory: string;
  #file: FileHandle;
  /** The name of that file in the directory. */
  #fileName = "received";
  readonly #limits: Limits;
  /** One buffer is filled while the other is written. */
  #filling = Buffer.allocUnsafeSlow(WRITE_SIZE);
  #spare = Buffer.allocUnsafeSlow(WRITE_SIZE);
  #filled = 0;
  #position = 0;
  #writing = Promise.resolve();
  #flushing = Promise.resolve();

  static async create(local: string, limits: Limits): Promise<Staging> {
    const destination = await resolveLocal(local);
    return onDisk(async () => {
      let nearest = destination;
      while (!(await statusOf(nearest))?.isDirectory() && dirname(nearest) !== nearest) {
        nearest = dirname(nearest);
      }
      const directory = await mkdtemp(join(nearest, STAGING_PREFIX));
      try {
        return new Staging(destination, directory, await open(join(directory, "received"), "wx+"), limits);
      } catch (error) {
        await rm(directory, { recursive: true });
        throw error;
      }
    });
  }

  private constructor(destination: string, directory: string, file: FileHandle, limits: Limits) {
    this.#destination = destination;
    this.#directory = directory;
    this.#file = file;
    this.#limits = limits;
  }

  async append(data: Buffer): Promise<void> {
    let copied = 0;
    while (copied < data.length) {
      const count = data.copy(this.#filling, this.#filled, copied);
      copied += count;
      this.#filled += count;
      if (this.#filled === WRITE_SIZE) {
        await this.#startWrite();
      }
    }
  }

  async #startWrite(): Promise<void> {
    await this.#writing;
    const full = this.#filling;
    const data = full.subarray(0, this.#filled);
    const position = this.#position;
    this.#filling = this.#spare;
    this.#spare = full;
    this.#filled = 0;
    this.#position += data.length;
    this.#writing = inBackground(() => this.#write(data, position));
    if (data.length > 0 && this.#position % FLUSH_EVERY === 0) {
      await this.#flushing;
      this.#flushing = inBackground(() => this.#file.datasync());
    }
  }

  async #write(data: Buffer, position: number): Promise<void> {
    checkRoom(this.#limits, this.#directory, data.length);
    let written = 0;
    while (written < data.length) {
      const result = await this.#file.write(data, written, data.length - written, position + written);
      written += result.bytesWritten;
    }
  }

  async #finishWrites(): Promise<void> {
    await this.#startWrite();
    await this.#writing;
    await this.#flushing;
  }

  async startOver(): Promise<void> {
    await this.#finishWrites();
    await onDisk(() => this.#file.truncate());
    this.#position = 0;
  }

  /** Replaces the received zstd stream by the file in it, and returns that file's size. */
  async decompressFile(name: string, signal: AbortSignal | undefined): Promise<number> {
    await this.#finishWrites();
    return onDisk(() => this.#decompress("zstd", name, signal));
  }

  /** Replaces the received tar by a plain one, if it is compressed. */
  async decompressTar(signal: AbortSignal | undefined): Promise<void> {
    await this.#finishWrites();
    await onDisk(async () => {
      const compression = await compressionOfTar(this.#file);
      if (compression) {
        await this.#decompress(compression, undefined, signal);
      }
    });
  }

  async #decompress(
    compression: Compression,
    fileName: string | undefined,
    signal: AbortSignal | undefined,
  ): Promise<number> {
    await using compressed = this.#file;
    this.#fileName = "decompressed";
    this.#file = await open(join(this.#directory, this.#fileName), "wx+");
    this.#position = 0;
    let size = 0;
    for await (const piece of decompressed(compressed, compression)) {
      signal?.throwIfAborted();
      size += piece.length;
      // The files in a tar are counted when it is unpacked. Until then, the floor of free space bounds it.
      if (fileName !== undefined) {
        checkLimit(this.#limits, "max_bytes", size, fileName);
      }
      await this.append(Buffer.from(piece.buffer, piece.byteOffset, piece.length));
    }
    await compressed.truncate();
    return size;
  }

  /** Publishes the bytes as a file. It is called `name` if the destination is a directory, or is to become one. */
  async publishFile(file: {
    name: string;
    mode: number;
    mtime: Date | undefined;
    intoDirectory: boolean;
  }): Promise<void> {
    await this.#finishWrites();
    await onDisk(async () => {
      await this.#file.chmod(file.mode & 0o777);
      if (file.mtime) {
        await this.#file.utimes(file.mtime, file.mtime);
      }
      await this.#file.sync();
      await this.#file.close();
      const isInside = file.intoDirectory || (await statusOf(this.#destination))?.isDirectory();
      await publishFile(
        join(this.#directory, this.#fileName),
        isInside ? join(this.#destination, file.name) : this.#destination,
      );
    });
  }

  /** Unpacks the bytes as a tar, and publishes that tree. */
  async publishTree(mode: number | undefined, tally: Tally, signal: AbortSignal | undefined): Promise<void> {
    await this.#finishWrites();
    await onDisk(async () => {
      const tree = join(this.#directory, "tree");
      await mkdir(tree);
      await unpack(this.#file.fd, tree, tally, signal);
      await this.#file.truncate();
      if (mode !== undefined) {
        await chmod(tree, (mode & 0o755) | 0o700);
      }
      await publishTree(tree, this.#destination, signal);
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // A failure here must not hide the outcome of the copy.
    await Promise.allSettled([this.#writing, this.#flushing]);
    await this.#file.close().catch(() => undefined);
    await rm(this.#directory, { recursive: true, force: true }).catch(() => undefined);
  }
}

/** Starts a step whose failure is thrown only when it is awaited, and so does not count as an unhandled rejection. */
function inBackground(step: () => Promise<void>): Promise<void> {
  const pending = onDisk(step);
  pending.catch(() => undefined);
  return pending;
}
