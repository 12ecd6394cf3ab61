/** Reads a file, or a part of it, on the live path. */
import { createHash } from "node:crypto";

import { ifMatchHeader, type Query } from "./encode.js";
import type { Exchange } from "./exchange.js";
import type { Hub } from "./hub.js";
import type { ReadOptions } from "./options.js";
import { Retry } from "./retry.js";
import { checkDigest, failure, invalid, quote, type SluiceError } from "./shared/errors.js";
import { type AnswerHead, digestIn, Interruption, notAHub, statusOf } from "./shared/refusal.js";
import * as work from "./work.js";

/** The part of a file that is read, as the parameters or the Range header that ask for it. */
interface Span {
  query?: Query;
  range?: string;
}

function spanOf({ offset = 0, length, lines, tail }: ReadOptions): Span {
  const isInBytes = offset !== 0 || length !== undefined;
  if ([isInBytes, lines !== undefined, tail !== undefined].filter(Boolean).length > 1) {
    throw invalid("give only one of offset with length, lines and tail");
  }
  if (!Number.isSafeInteger(offset) || !Number.isSafeInteger(length ?? 0)) {
    throw invalid("offset and length must be whole numbers");
  }
  if (length !== undefined && (length < 0 || offset < 0)) {
    throw invalid("length cannot be negative, and cannot be given with a negative offset");
  }
  if (lines !== undefined) {
    if (!Array.isArray(lines)) {
      throw invalid("lines is not an array", "Give [first, last], or [first] to read to the end.");
    }
    return { query: { lines: `${String(lines[0])}-${String(lines[1] ?? "")}` } };
  }
  // HTTP has no empty ranges, so a length of zero asks for no lines.
  if (tail !== undefined || length === 0) {
    return { query: { tail: tail ?? 0 } };
  }
  if (offset < 0) {
    return { range: `bytes=${offset}` };
  }
  return isInBytes ? { range: `bytes=${offset}-${length === undefined ? "" : offset + length - 1}` } : {};
}

/** One read, which may take several requests. */
export class FileRead {
  readonly #hub: Hub;
  readonly #route: string;
  readonly #query: Query;
  readonly #condition: Record<string, string>;
  readonly #range: string | undefined;
  readonly #isWhole: boolean;
  readonly #hash = createHash("sha256");
  #etag: string | null = null;
  #delivered = 0;

  constructor(hub: Hub, route: string, query: Query, options: ReadOptions) {
    const span = spanOf(options);
    this.#hub = hub;
    this.#route = route;
    this.#query = { ...query, ...span.query };
    this.#condition = ifMatchHeader(options.ifMatch);
    this.#range = span.range;
    this.#isWhole = span.query === undefined && span.range === undefined;
  }

  /** Yields the bytes, and then fails if they are not those that the host read. */
  async *chunks(): AsyncGenerator<Buffer, void> {
    const retry = new Retry(this.#hub);
    let finalAnswer: AnswerHead | undefined;
    while (finalAnswer === undefined) {
      try {
        const headers = { ...this.#condition, ...this.#nextHeaders() };
        const request = { route: this.#route, query: this.#query, headers, timeoutMs: retry.timeoutMs };
        using answer = await this.#hub.open(request);
        for await (const chunk of this.#newChunks(answer)) {
          retry.noteProgress();
          this.#hash.update(chunk);
          this.#delivered += chunk.length;
          yield chunk;
        }
        finalAnswer = answer;
      } catch (error) {
        if (error instanceof Interruption) {
          await retry.pause(error);
        } else if (statusOf(error) !== 416) {
          throw error;
        } else if (this.#delivered > 0) {
          throw this.#changed();
        } else {
          // As with a local file, there is nothing to read beyond the end.
          return;
        }
      }
    }
    await this.#verify(finalAnswer);
  }

  #nextHeaders(): Record<string, string> {
    if (!this.#isWhole) {
      // Without this preference, the host would read the whole file for its digest.
      return { "Want-Repr-Digest": "sha-256=0", ...(this.#range && { Range: this.#range }) };
    }
    if (this.#delivered > 0 && this.#etag) {
      // One byte is asked for again, since a range cannot be empty.
      return { Range: `bytes=${this.#delivered - 1}-`, "If-Range": this.#etag };
    }
    return {};
  }

  /** Yields the bytes that no earlier request has brought. */
  async *#newChunks(answer: Exchange): AsyncGenerator<Buffer> {
    const isRange = answer.status === 206;
    if (answer.headers.get("Sluice-Shape") === null || (this.#range !== undefined && !isRange)) {
      throw notAHub(this.#hub.url, answer.status);
    }
    // Unless the hub has found the file unchanged, the delivered bytes all come again, and must be the same.
    const isResumed = isRange && this.#isWhole;
    const etag = answer.headers.get("ETag");
    const repeated = createHash("sha256");
    let toSkip = isResumed ? 1 : this.#delivered;
    for await (const chunk of answer.chunks()) {
      const skipped = Math.min(toSkip, chunk.length);
      toSkip -= skipped;
      if (skipped > 0 && !isResumed) {
        repeated.update(chunk.subarray(0, skipped));
        if (toSkip === 0 && repeated.digest("hex") !== this.#hash.copy().digest("hex")) {
          throw this.#changed();
        }
      }
      if (skipped < chunk.length) {
        this.#etag = etag;
        yield chunk.subarray(skipped);
      }
    }
    if (toSkip > 0) {
      throw this.#changed();
    }
  }

  #changed(): SluiceError {
    const message = `${quote(String(this.#query.path))} changed while its read was interrupted`;
    return failure("source_changed", message, { remedy: "Read it again from the start.", retryable: true });
  }

  async #verify({ headers }: AnswerHead): Promise<void> {
    let sent = digestIn(headers.get(this.#range ? "Content-Digest" : "Repr-Digest"));
    if (sent === undefined && this.#range && headers.get("Sluice-Provider") === null) {
      // The hub has cut the range from a copy of the whole file, and has a digest only of that.
      return;
    }
    if (sent === undefined) {
      // The digest came as a trailer, which a proxy may have dropped.
      const receipt = await work.show(this.#hub, headers.get("Sluice-Work") ?? "");
      sent = (await work.wait(this.#hub, receipt)).sha256;
    }
    checkDigest(this.#delivered, this.#hash.digest("hex"), sent);
  }
}
