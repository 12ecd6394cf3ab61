import type { SluiceError } from "./errors.js";
import { Interruption, RateLimited } from "./refusal.js";

const FIRST_DELAY_MS = 20;
const LONGEST_DELAY_MS = 1000;
const LONGEST_RETRY_AFTER_MS = 15_000;
/** Up to this is added to a wait for the rate limit, so that the waiting requests do not all return at once. */
const RATE_LIMIT_JITTER_MS = 100;

/** Spaces out the attempts of one call, and gives up when the hub has been away for too long. */
export class Backoff {
  #failingSince: number | undefined;
  #delayMs = FIRST_DELAY_MS;

  /** Whether an attempt has failed since the last progress. */
  get isFailing(): boolean {
    return this.#failingSince !== undefined;
  }

  noteProgress(): void {
    this.#failingSince = undefined;
    this.#delayMs = FIRST_DELAY_MS;
  }

  /** Waits before the next attempt, or throws the error. */
  async pause(error: SluiceError, longestOutageMs: number, signal: AbortSignal | undefined): Promise<void> {
    // Such a request has already waited for as long as it may.
    if (error instanceof RateLimited) {
      throw error;
    }
    const now = performance.now();
    this.#failingSince ??= now;
    if (now - this.#failingSince > longestOutageMs) {
      throw error;
    }
    const askedMs = error instanceof Interruption ? Math.min(error.retryAfterMs, LONGEST_RETRY_AFTER_MS) : 0;
    await sleep(askedMs + this.#delayMs * (0.3 + 0.7 * Math.random()), signal);
    this.#delayMs = Math.min(2 * this.#delayMs, LONGEST_DELAY_MS);
  }
}

/**
 * Repeats one request while the key's rate limit refuses it, for at most `longestMs`.
 *
 * Only the refused request is repeated. If a call went back to an earlier step, that step would use up the allowance
 * for which the call has waited.
 */
export async function withinRateLimit<T>(
  request: () => Promise<T>,
  longestMs: number,
  signal: AbortSignal | undefined,
): Promise<T> {
  const deadline = performance.now() + longestMs;
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof RateLimited) || performance.now() + error.retryAfterMs > deadline) {
        throw error;
      }
      await sleep(error.retryAfterMs + RATE_LIMIT_JITTER_MS * Math.random(), signal);
    }
  }
}

export async function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  try {
    await unlessAborted(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

/** Waits for a promise, but rejects with the signal's reason as soon as the signal is aborted. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (signal === undefined) {
    return promise;
  }
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal.reason as Error);
    };
    signal.addEventListener("abort", abort);
    if (signal.aborted) {
      abort();
    }
    void promise.then(resolve, reject).finally(() => {
      signal.removeEventListener("abort", abort);
    });
  });
}
