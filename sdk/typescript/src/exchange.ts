/** One HTTP request and its answer. */
import { fetch, Headers, type Response } from "undici";

import type { Connection } from "./connection.js";
import * as encode from "./encode.js";
import { failure } from "./shared/errors.js";
import { Interruption, notAHub, parseObject, refusal } from "./shared/refusal.js";

/** An answer of JSON may be this large. That allows for a page of long names that are all escaped. */
const MAX_ANSWER_BYTES = 256 << 20;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface Request {
  /** The default is GET. */
  method?: string;
  route: string;
  query?: encode.Query;
  headers?: Record<string, string>;
  json?: object;
  body?: Uint8Array | AsyncIterator<Uint8Array>;
  /** How long the connection may be silent, if not for the usual time. */
  timeoutMs?: number;
}

/** Disposing of an exchange ends it, and closes its connection if the answer has not been read to its end. */
export class Exchange implements Disposable {
  readonly #connection: Connection;
  readonly #signal: AbortSignal | undefined;
  readonly #aborter = new AbortController();
  readonly #watchdog: NodeJS.Timeout;
  #response: Response | undefined;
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
    return this.#response?.status ?? 0;
  }

  get headers(): Headers {
    return this.#response?.headers ?? new Headers();
  }

  async #send({ method = "GET", route, query = {}, headers, json, body }: Request): Promise<void> {
    const { config, dispatcher } = this.#connection;
    const url = config.url + route + encode.queryString(query);
    const content = json ? encode.json(json) : body && "next" in body ? this.#streamOf(body) : body;
    const answer = fetch(url, {
      method,
      headers: {
        Authorization: `Bearer ${config.key}`,
        "Accept-Encoding": "identity",
        ...(json && { "Content-Type": "application/json" }),
        ...headers,
      },
      body: content,
      duplex: "half",
      // Without these two settings, fetch keeps a copy of the whole body in case it has to send it again.
      redirect: "error",
      window: null,
      credentials: "omit",
      dispatcher,
      signal: this.#aborter.signal,
    });
    this.#response = await this.#fromNetwork(answer);
  }

  #streamOf(chunks: AsyncIterator<Uint8Array>): ReadableStream<Uint8Array> {
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>) => {
      // After a request has failed, fetch would read the rest of its body and throw those bytes away.
      this.#aborter.signal.throwIfAborted();
      this.#isCallersTurn = true;
      let next;
      try {
        next = await chunks.next();
      } catch (error) {
        this.#aborter.abort(error);
        throw error;
      }
      this.#awaitHub();
      if (next.done) {
        controller.close();
      } else {
        controller.enqueue(next.value);
      }
    };
    return new ReadableStream({ pull }, { highWaterMark: 0 });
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
    const reader = (this.#response?.body as ReadableStream<Uint8Array> | null)?.getReader();
    while (reader) {
      this.#aborter.signal.throwIfAborted();
      this.#awaitHub();
      const { value } = await this.#fromNetwork(reader.read());
      this.#isCallersTurn = true;
      if (value === undefined) {
        return;
      }
      yield Buffer.from(value.buffer, value.byteOffset, value.length);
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
    this.#aborter.abort();
  }
}

export function stall(connection: Connection, timeoutMs: number): Interruption {
  const interruption = new Interruption(connection.config.url, `it was silent for ${timeoutMs / 1000} seconds`);
  interruption.stalled = true;
  return interruption;
}
