import type { SluiceError } from "./errors.js";
import { Interruption } from "./refusal.js";

const FIRST_DELAY_MS = 20;
const LONGEST_DELAY_MS = 1000;
const LONGEST_RETRY_AFTER_MS = 15_000;

/** Spaces out the attempts of one call, and gives up when the hub has been away for too long. */
export class Backoff {
  #failingSince: number | undefined;
  #delayMs = FIRST_DELAY_MS;

  noteProgress(): void {
    this.#failingSince = undefined;
    this.#delayMs = FIRST_DELAY_MS;
  }

  /** Waits before the next attempt, or throws the error. */
  async pause(error: SluiceError, longestOutageMs: number, signal: AbortSignal | undefined): Promise<void> {
    this.#failingSince ??= performance.now();
    if (performance.now() - this.#failingSince > longestOutageMs) {
      throw error;
    }
    const askedMs = error instanceof Interruption ? Math.min(error.retryAfterMs, LONGEST_RETRY_AFTER_MS) : 0;
    await sleep(askedMs + this.#delayMs * (0.3 + 0.7 * Math.random()), signal);
    this.#delayMs = Math.min(2 * this.#delayMs, LONGEST_DELAY_MS);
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
