/**
 * One HTTP request and its answer.
 *
 * This uses the interface of undici that lies under fetch. fetch copies every piece of an answer through two more
 * streams, which makes a large download take twice as long as with the sluice command.
 */
import type { Dispatcher } from "undici";

import type { Connection } from "./connection.js";
import * as encode from "./encode.js";
import { unlessAborted } from "./shared/backoff.js";
import { failure } from "./shared/errors.js";
import { type AnswerHead, type Interruption, notAHub, parseObject, refusal, unreachable } from "./shared/refusal.js";

/** An answer of JSON may be this large. That allows for a page of long names that are all escaped. */
const MAX_ANSWER_BYTES = 256 << 20;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const DISPOSED = new Error("the request is no longer needed");

export interface Request {
  /** The default is GET. */
  method?: string;
  route: string;
  query?: encode.Query;
  headers?: Record<string, string>;
  json?: object;
  /** A stream is given as a function that starts it, so that a refused request can be made again. */
  body?: Uint8Array | (() => AsyncIterable<Uint8Array>);
  /** How long the connection may be silent, if not for the usual time. */
  timeoutMs?: number;
}

/** Disposing of an exchange ends it, and closes its connection if the answer has not been read to its end. */
export class Exchange implements Disposable {
  readonly #connection: Connection;
  readonly #signal: AbortSignal | undefined;
  readonly #aborter = new AbortController();
  readonly #watchdog: NodeJS.Timeout;
  #response: Dispatcher.ResponseData | undefined;
  /** The watchdog rests while the caller's own code is producing the body, or is busy with a piece of the answer. */
  #isCallersTurn = false;

  /** Makes a request, and returns once the headers of a successful answer have come. Any other answer is thrown. */
  static async open(connection: Connection, request: Request, signal: AbortSignal | undefined): Promise<Exchange> {
    signal?.throwIfAborted();
    const exchange = new Exchange(connection, request.timeoutMs ?? connection.timeoutMs, signal);
    try {
      await exchange.#send(request);
      if (exchange.status >= 300) {
        throw refusal(connection.config.url, exchange, await exchange.text());
      }
    } catch (error) {
      exchange[Symbol.dispose]();
      throw error;
    }
    connection.hasAnswered = true;
    return exchange;
  }

  private constructor(connection: Connection, timeoutMs: number, signal: AbortSignal | undefined) {
    this.#connection = connection;
    this.#signal = signal;
    signal?.addEventListener("abort", this.#passAbortOn);
    const giveUp = () => {
      if (!this.#isCallersTurn) {
        this.#aborter.abort(stall(connection, timeoutMs));
      }
    };
    this.#watchdog = setTimeout(giveUp, Math.min(timeoutMs, LONGEST_TIMER_MS)).unref();
  }

  readonly #passAbortOn = () => {
    this.#aborter.abort(this.#signal?.reason);
  };

  get status(): number {
    return this.#response?.statusCode ?? 0;
  }

  get headers(): AnswerHead["headers"] {
    return headersOf(this.#response?.headers ?? {});
  }

  async #send({ method = "GET", route, query = {}, headers, json, body }: Request): Promise<void> {
    const { config, dispatcher } = this.#connection;
    const { origin, pathname } = new URL(config.url + route);
    const content = typeof body === "function" ? this.#watched(body()) : body;
    const answer = dispatcher.request({
      origin,
      path: pathname + encode.queryString(query),
      method,
      headers: {
        ...this.#connection.headers(),
        ...(json && { "Content-Type": "application/json" }),
        ...headers,
      },
      // undici takes any async iterable as a body, although its types name only streams.
      body: json ? encode.json(json) : (content as Dispatcher.RequestOptions["body"]),
      signal: this.#aborter.signal,
    });
    // undici notices an abort only once it has a connection.
    this.#response = await this.#fromNetwork(unlessAborted(answer, this.#aborter.signal));
    // A failure of the body is thrown when the body is read.
    this.#response.body.on("error", () => undefined);
  }

  /** Passes a request's body on, and makes a failure of its source the failure of the request. */
  async *#watched(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    try {
      this.#isCallersTurn = true;
      for await (const chunk of chunks) {
        this.#awaitHub();
        yield chunk;
        this.#isCallersTurn = true;
      }
      this.#awaitHub();
    } catch (error) {
      this.#aborter.abort(error);
      throw error;
    }
  }

  #awaitHub(): void {
    this.#isCallersTurn = false;
    this.#watchdog.refresh();
  }

  async #fromNetwork<T>(pending: Promise<T>): Promise<T> {
    try {
      return await pending;
    } catch (cause) {
      this.#aborter.signal.throwIfAborted();
      throw this.#connection.errorFor(cause);
    }
  }

  async *chunks(): AsyncGenerator<Buffer> {
    const chunks = this.#response?.body[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
    for (;;) {
      this.#aborter.signal.throwIfAborted();
      this.#awaitHub();
      const { value } = await this.#fromNetwork(chunks.next());
      this.#isCallersTurn = true;
      if (value === undefined) {
        return;
      }
      yield value;
    }
  }

  async text(): Promise<string> {
    const chunks = [];
    let size = 0;
    for await (const chunk of this.chunks()) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_ANSWER_BYTES) {
        throw failure("limit_exceeded", `the hub's answer is larger than ${MAX_ANSWER_BYTES} bytes`);
      }
    }
    return Buffer.concat(chunks).toString();
  }

  /** Decodes an object of JSON that came with this answer. */
  parse(text: string): object {
    const value = parseObject(text);
    if (value === undefined) {
      throw notAHub(this.#connection.config.url, this.status);
    }
    return value;
  }

  [Symbol.dispose](): void {
    clearTimeout(this.#watchdog);
    this.#signal?.removeEventListener("abort", this.#passAbortOn);
    this.#aborter.abort(DISPOSED);
  }
}

export function headersOf(received: Dispatcher.ResponseData["headers"]): AnswerHead["headers"] {
  return { get: (name) => received[name.toLowerCase()]?.toString() ?? null };
}

export function stall(connection: Connection, timeoutMs: number): Interruption {
  const interruption = unreachable(connection.config.url, `it was silent for ${timeoutMs / 1000} seconds`);
  interruption.stalled = true;
  return interruption;
}
