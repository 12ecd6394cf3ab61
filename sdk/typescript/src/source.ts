/** Reads what a caller sends, and keeps its latest bytes so that they can be sent again after a lost connection. */
import { createHash } from "node:crypto";
import { Readable } from "node:stream";

import type { Data } from "./options.js";
import { failure, invalid } from "./shared/errors.js";
import { toBytes } from "./shared/names.js";

export const BLOCK_SIZE = 512 << 10;
/** This is more than the connections on both sides of a proxy can lose, since Linux buffers up to 10 MiB for each. */
const REPLAY_SIZE = 24 << 20;
const NOTHING = new Uint8Array();

interface Origin {
  /** Returns the pieces from the first on. Each is copied before the next is taken, so they may share a buffer. */
  pieces(): Iterable<unknown> | AsyncIterable<unknown>;
  /** Whether `pieces` may be called again. */
  repeatable: boolean;
  size?: number;
}

/** Bytes that are read in order, and can be read again from an earlier offset. */
export class Source {
  readonly #origin: Origin;
  #pass: Pass;

  constructor(origin: Origin) {
    this.#origin = origin;
    this.#pass = new Pass(origin);
  }

  static of(data: Data): Source {
    if (typeof data === "string" || data instanceof Uint8Array) {
      const bytes = bytesOf(data);
      return new Source({ pieces: () => [bytes], repeatable: true, size: bytes.length });
    }
    if (data instanceof Blob) {
      return new Source({ pieces: () => data.stream(), repeatable: true, size: data.size });
    }
    const candidate = Object(data) as object;
    if (!(Symbol.asyncIterator in candidate || Symbol.iterator in candidate)) {
      throw notData();
    }
    return new Source({ pieces: () => data, repeatable: false });
  }

  /** How many bytes have been read so far. */
  get size(): number {
    return this.#pass.size;
  }

  /** How many bytes there are in all, if that is known yet. */
  get total(): number | undefined {
    return this.ended ? this.size : this.#origin.size;
  }

  get ended(): boolean {
    return this.#pass.ended;
  }

  get hasFailed(): boolean {
    return this.#pass.hasFailed;
  }

  /** Returns the SHA-256 of the bytes that have been read. */
  sha256(): string {
    return this.#pass.hash.copy().digest("hex");
  }

  /** Returns some of the bytes from an offset on, or none at the end. */
  async read(offset: number): Promise<Uint8Array> {
    if (offset < this.#pass.keptFrom) {
      this.#startOver();
    }
    const pass = this.#pass;
    while (offset >= pass.size && !pass.ended) {
      await pass.advance();
    }
    return pass.bytesAt(offset);
  }

  #startOver(): void {
    if (!this.#origin.repeatable) {
      const message = `over ${REPLAY_SIZE} bytes were lost with a connection, and the data cannot be read again`;
      const remedy = "Send it again. Bytes, a Blob and the files of upload() can always be resumed.";
      throw failure("source_changed", message, { remedy, retryable: true });
    }
    this.close();
    this.#pass = new Pass(this.#origin);
  }

  close(): void {
    this.#pass.close();
  }
}

/** One reading of an origin, through a ring of blocks. */
class Pass {
  readonly hash = createHash("sha256");
  size = 0;
  ended = false;
  hasFailed = false;
  readonly #iterable: Iterable<unknown> | AsyncIterable<unknown>;
  readonly #pieces: Iterator<unknown> | AsyncIterator<unknown>;
  readonly #blocks: Buffer[] = [];
  /** The part of the latest piece that is not in a block yet. */
  #rest: Uint8Array = NOTHING;
  #advancing: Promise<void> | undefined;

  constructor(origin: Origin) {
    const iterable = origin.pieces();
    this.#iterable = iterable;
    this.#pieces = Symbol.asyncIterator in iterable ? iterable[Symbol.asyncIterator]() : iterable[Symbol.iterator]();
  }

  get keptFrom(): number {
    return Math.max(this.size - REPLAY_SIZE, 0);
  }

  bytesAt(offset: number): Uint8Array {
    const start = offset % BLOCK_SIZE;
    return offset < this.size ? this.#blockAt(offset).subarray(start, start + this.size - offset) : NOTHING;
  }

  #blockAt(offset: number): Buffer {
    const index = Math.floor((offset % REPLAY_SIZE) / BLOCK_SIZE);
    return (this.#blocks[index] ??= Buffer.allocUnsafeSlow(BLOCK_SIZE));
  }

  /**
   * Reads on by at most a block. A request that was interrupted may still be waiting here when the next one comes.
   *
   * A failure is final. An iterator that has thrown looks as if it had ended, and the data would seem to be whole.
   */
  advance(): Promise<void> {
    return (this.#advancing ??= this.#copyNext().then(
      () => {
        this.#advancing = undefined;
      },
      (error: unknown) => {
        this.hasFailed = true;
        throw error;
      },
    ));
  }

  async #copyNext(): Promise<void> {
    if (this.#rest.length === 0) {
      const next = await this.#pieces.next();
      if (next.done) {
        this.ended = true;
        return;
      }
      this.#rest = bytesOf(next.value);
    }
    const start = this.size % BLOCK_SIZE;
    const part = this.#rest.subarray(0, BLOCK_SIZE - start);
    this.#blockAt(this.size).set(part, start);
    this.hash.update(part);
    this.size += part.length;
    this.#rest = this.#rest.subarray(part.length);
  }

  /** Ends the iteration. It does not wait, because an iterator that is waiting for its next piece may never return. */
  close(): void {
    if (this.ended) {
      return;
    }
    Promise.resolve(this.#pieces.return?.()).catch(() => undefined);
    if (this.#iterable instanceof Readable) {
      this.#iterable.destroy();
    }
  }
}

function bytesOf(piece: unknown): Uint8Array {
  if (typeof piece === "string") {
    return toBytes(piece);
  }
  if (piece instanceof Uint8Array) {
    return piece;
  }
  throw notData();
}

function notData(): Error {
  return invalid(
    "the data cannot be sent",
    "Give a string, a Uint8Array, a Blob, or a stream of strings or Uint8Arrays.",
  );
}
