/** Makes the requests of one call, and repeats those that are interrupted. */
import { randomBytes } from "node:crypto";

import type { Connection } from "./connection.js";
import type { Query } from "./encode.js";
import { Exchange, type Request } from "./exchange.js";
import { Retry } from "./retry.js";
import { withinRateLimit } from "./shared/backoff.js";
import { failure, hasCode, invalid, SluiceError } from "./shared/errors.js";
import { type CallOptions, checkOptions } from "./shared/options.js";
import { decodeError, type ErrorJson, type ReceiptJson } from "./shared/receipt.js";
import { Interruption, unreachable } from "./shared/refusal.js";

const NEWLINE = 0x0a;

interface Page<T> {
  items: T[];
  next?: string;
  warnings?: string[];
  receipt?: ReceiptJson;
}

type Decoder<Json, T> = (json: Json) => T;

/** Returns a random name for an idempotency key, or for the sender of an upload or of a command's input. */
export function newToken(): string {
  return randomBytes(16).toString("hex");
}

/** Gives a request the key by which the hub recognises its repeats, unless it has the caller's own. */
export function idempotent(request: Request): Request {
  return { ...request, headers: { "Idempotency-Key": newToken(), ...request.headers } };
}

/** Checks the options of a public call, which may have a signal besides the named ones, and starts that call. */
export function beginCall<T extends CallOptions>(
  connection: Connection,
  options: T,
  ...names: (keyof T & string)[]
): Hub {
  checkOptions(options, [...names, "signal"]);
  options.signal?.throwIfAborted();
  return new Hub(connection, options.signal);
}

/** The hub as one call sees it. Every request ends when the call's signal is aborted. */
export class Hub {
  readonly connection: Connection;
  readonly signal: AbortSignal | undefined;
  /** A derived signal does not keep its source alive, and a timeout signal that has been collected never fires. */
  readonly callersSignal: AbortSignal | undefined;
  /** This ends a wait for the rate limit. It differs from `signal` for a request that may outlast an abort. */
  readonly #rateLimitSignal: AbortSignal | undefined;

  constructor(connection: Connection, signal?: AbortSignal, rateLimitSignal?: AbortSignal) {
    this.connection = connection;
    this.callersSignal = signal;
    // Node warns of a signal with more than ten listeners, and many calls may share one. So each derives its own.
    this.signal = signal && AbortSignal.any([signal]);
    this.#rateLimitSignal = rateLimitSignal ?? this.signal;
  }

  get url(): string {
    return this.connection.config.url;
  }

  get wait(): string {
    return this.connection.wait;
  }

  /** Makes one request, and waits for the key's rate limit if need be. */
  open(request: Request): Promise<Exchange> {
    const longestMs = Math.min(this.connection.longestOutageMs, request.timeoutMs ?? Infinity);
    const attempt = () => Exchange.open(this.connection, request, this.signal);
    return withinRateLimit(attempt, longestMs, this.#rateLimitSignal);
  }

  /** Makes one request, and returns its answer of JSON. */
  async callOnce<T>(request: Request): Promise<T> {
    using answer = await this.open(request);
    const text = await answer.text();
    return (answer.status === 204 ? {} : answer.parse(text)) as T;
  }

  /** Repeats a request until the hub answers it. */
  async call<T>(request: Request, retry = new Retry(this)): Promise<T> {
    return this.#repeat<T>(() => request, retry);
  }

  async #repeat<T>(nextRequest: () => Request, retry: Retry): Promise<T> {
    for (;;) {
      try {
        return await this.callOnce<T>({ ...nextRequest(), timeoutMs: retry.timeoutMs });
      } catch (error) {
        if (!(error instanceof Interruption)) {
          throw error;
        }
        await retry.pause(error);
      }
    }
  }

  /** Repeats a GET that the hub may hold for `waitMs`, until the hub answers it. */
  async poll<T>(route: string, waitMs: number): Promise<T> {
    const retry = new Retry(this);
    return this.#repeat<T>(() => ({ route, query: { wait: retry.pollWait(waitMs) } }), retry);
  }

  /** Repeats a request that must take effect only once, under one idempotency key. */
  async change<T>(request: Request): Promise<T> {
    const retry = new Retry(this);
    try {
      return await this.call<T>(idempotent(request), retry);
    } catch (cause) {
      if (!(cause instanceof Interruption && retry.connected)) {
        throw cause;
      }
      throw failure("outcome_unknown", `the request was sent, but no answer came: ${cause.message}`, {
        remedy: "It may have taken effect. `sluice work ls` shows whether the hub took it.",
        cause,
      });
    }
  }

  async *pages<T>(request: Request): AsyncGenerator<Page<T>> {
    let cursor: string | undefined;
    do {
      const page = await this.call<Page<T>>({ ...request, query: { ...request.query, cursor } });
      if (cursor && page.next === cursor) {
        throw invalid(
          `${this.url} gave the same page of a list twice`,
          "Check that any proxy in front of the hub passes the query on, and caches nothing.",
        );
      }
      yield page;
      cursor = page.next;
    } while (cursor);
  }

  /** Yields the items on all pages of a list, each as `decode` returns it. */
  async *items<Json, T>(route: string, query: Query, decode: Decoder<Json, T>): AsyncGenerator<T, void> {
    for await (const page of this.pages<Json>({ route, query: { limit: 500, ...query } })) {
      yield* page.items.map(decode);
    }
  }

  /** Yields lines of JSON without end. After a lost connection it reconnects, with the query as it then stands. */
  async *lines<T>(request: Request): AsyncGenerator<T, never> {
    const retry = new Retry(this);
    let hasBegun = false;
    for (;;) {
      try {
        using answer = await this.open({ ...request, headers: { Accept: "application/jsonl" } });
        retry.noteAnswer();
        for await (const line of linesOf(answer)) {
          this.signal?.throwIfAborted();
          hasBegun = true;
          retry.noteProgress();
          yield line as T;
        }
        throw unreachable(this.url, "the stream ended early");
      } catch (error) {
        if (!(error instanceof Interruption || (hasBegun && mayResume(error)))) {
          throw error;
        }
        await retry.pause(error);
      }
    }
  }

  async isHealthy(): Promise<boolean> {
    try {
      await this.callOnce({ route: "/healthz", timeoutMs: 10_000 });
      return true;
    } catch (error) {
      if (error instanceof SluiceError) {
        return false;
      }
      throw error;
    }
  }
}

async function* linesOf(answer: Exchange): AsyncGenerator<object> {
  let pending: Buffer = Buffer.alloc(0);
  for await (const chunk of answer.chunks()) {
    pending = Buffer.concat([pending, chunk]);
    for (let end = pending.indexOf(NEWLINE); end >= 0; end = pending.indexOf(NEWLINE)) {
      const line: { event?: string; error?: ErrorJson } = answer.parse(pending.toString("utf8", 0, end));
      pending = pending.subarray(end + 1);
      if (line.event === "error" && line.error) {
        throw decodeError(line.error);
      }
      yield line;
    }
  }
}

/** Tells whether a stream that had begun can go on. A container that has restarted gives source_changed. */
export function mayResume(error: unknown): error is SluiceError {
  return hasCode(error, "hub_unreachable", "provider_offline", "source_changed");
}
