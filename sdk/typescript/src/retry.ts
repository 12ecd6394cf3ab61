/** Decides when an interrupted request is repeated, and when to give up. */
import { waitText } from "./connection.js";
import type { Hub } from "./hub.js";
import { Backoff } from "./shared/backoff.js";
import type { SluiceError } from "./shared/errors.js";
import { Interruption } from "./shared/refusal.js";

const STEADY_CONNECTION_MS = 1000;
/** How long the hub may hold a poll whose answer is needed soon. */
export const SHORT_POLL_MS = 250;

/** Decides whether and when a request is made again. */
export class Retry {
  readonly #hub: Hub;
  readonly #backoff = new Backoff();
  #answeredAt: number | undefined;
  /** Whether any attempt may have reached the hub. */
  connected = false;
  /** How long the next attempt may be silent. */
  timeoutMs: number;

  constructor(hub: Hub) {
    this.#hub = hub;
    this.timeoutMs = hub.connection.timeoutMs;
  }

  noteProgress(): void {
    this.#backoff.noteProgress();
  }

  /** Notes that a stream has opened. If it stays open for a while, that counts as progress even without bytes. */
  noteAnswer(): void {
    this.#answeredAt = performance.now();
  }

  /** Returns how long the hub may hold a poll. That is short after a failure, as only an answer ends an outage. */
  pollWait(longestMs: number): string {
    return waitText(this.#backoff.isFailing ? Math.min(longestMs, SHORT_POLL_MS) : longestMs);
  }

  /** Waits before the next attempt, or throws the error. */
  async pause(error: SluiceError): Promise<void> {
    const { connection, signal } = this.#hub;
    signal?.throwIfAborted();
    this.connected ||= !(error instanceof Interruption) || error.connected;
    if (error instanceof Interruption && error.stalled && (await this.#hub.isHealthy())) {
      // The call may be waiting for earlier work, for the hash of a large file, or for a command to read.
      this.timeoutMs *= 2;
      return;
    }
    if (this.#answeredAt !== undefined && performance.now() - this.#answeredAt >= STEADY_CONNECTION_MS) {
      this.noteProgress();
    }
    this.#answeredAt = undefined;
    // If the hub has never been reached, the URL is probably wrong, and a person may be waiting.
    const longestOutageMs = this.connected || connection.hasAnswered ? connection.longestOutageMs : 500;
    await this.#backoff.pause(error, longestOutageMs, signal);
  }
}
