/** What an upload and a download have in common: the claim on a ticket, and the repeating of requests. */
import { bytesToHex, randomBytes } from "@noble/hashes/utils.js";

import { Backoff, withinRateLimit } from "../shared/backoff.js";
import { failure, invalid } from "../shared/errors.js";
import { type CallOptions, checkOptions, type Progress } from "../shared/options.js";
import { Interruption, RateLimited, unreachable } from "../shared/refusal.js";

const LONGEST_OUTAGE_MS = 30_000;
/** If nothing has passed yet, the page's origin is probably not allowed, and a person is waiting. */
const LONGEST_FIRST_OUTAGE_MS = 3000;
const LONGEST_SILENCE_MS = 90_000;

export interface TransferOptions extends CallOptions {
  progress?: Progress;
}

export class Transfer {
  readonly link: string;
  /** The hub's address. Errors name this, because the link has the token in it. */
  readonly origin: string;
  /** With these headers, the hub lets this transfer and no other come back to the ticket. */
  readonly claim = { "Sluice-Claim": bytesToHex(randomBytes(16)) };
  readonly #signal: AbortSignal | undefined;
  readonly #backoff = new Backoff();
  #furthest = 0;
  #watchdog: ReturnType<typeof setTimeout> | undefined;
  #attempt = new AbortController();

  constructor(link: string, options: TransferOptions) {
    checkOptions(options, ["progress", "signal"]);
    const origin = /^https:\/\/[^\s/?#@]+(?=\/)/.exec(link)?.[0];
    if (origin === undefined) {
      throw invalid("that is not a ticket's link", "Give the `link` of a ticket, which starts with https://.");
    }
    this.link = link;
    this.origin = origin;
    this.#signal = options.signal;
  }

  /** Records how many bytes have safely passed. */
  reach(offset: number): void {
    if (offset > this.#furthest) {
      this.#furthest = offset;
      this.#backoff.noteProgress();
    }
  }

  /** Records that the connection is alive. An attempt that stays silent for too long is given up. */
  keepAlive(): void {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => {
      this.#attempt.abort();
    }, LONGEST_SILENCE_MS);
  }

  /** Waits for the network, whose failures a browser does not explain. */
  async fromNetwork<T>(pending: Promise<T>): Promise<T> {
    this.keepAlive();
    try {
      return await pending;
    } catch (cause) {
      throw unreachable(this.origin, "the request failed", { cause });
    }
  }

  /** Repeats one request while it is refused by the rate limit of the key that made the ticket. */
  withinRateLimit<T>(request: () => Promise<T>): Promise<T> {
    return withinRateLimit(request, LONGEST_OUTAGE_MS, this.#signal);
  }

  /** Repeats an attempt for as long as it is interrupted. The attempt passes its signal to each of its requests. */
  async repeat<T>(attempt: (signal: AbortSignal) => Promise<T>): Promise<T> {
    for (;;) {
      this.#signal?.throwIfAborted();
      this.#attempt = new AbortController();
      let interruption;
      try {
        return await attempt(AbortSignal.any([this.#attempt.signal, this.#signal ?? []].flat()));
      } catch (error) {
        this.#signal?.throwIfAborted();
        if (!(error instanceof Interruption) || error instanceof RateLimited) {
          throw error;
        }
        interruption = error;
      } finally {
        clearTimeout(this.#watchdog);
        this.#attempt.abort();
      }
      await this.#pause(interruption);
    }
  }

  async #pause(cause: Interruption): Promise<void> {
    try {
      await this.#backoff.pause(cause, this.#furthest > 0 ? LONGEST_OUTAGE_MS : LONGEST_FIRST_OUTAGE_MS, this.#signal);
    } catch (error) {
      const remedy = "Check the network, that the browser trusts the hub's certificate, and cors_origins in hub.toml.";
      throw error === cause ? failure(cause.code, cause.message, { remedy, retryable: true, cause }) : error;
    }
  }
}
