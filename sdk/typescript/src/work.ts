/** Submits a durable work, waits for it, and cancels it if its caller gives up. */
import { recordRoute } from "./encode.js";
import type { Request } from "./exchange.js";
import { Hub } from "./hub.js";
import { sleep } from "./shared/backoff.js";
import { failure, SluiceError } from "./shared/errors.js";
import { checked, decodeReceipt, type Receipt, type ReceiptJson } from "./shared/receipt.js";
import { Interruption } from "./shared/refusal.js";

/** The hub carries a blob under this size inside the work's own messages. */
export const INLINE_SIZE = 64 << 10;
const ABORT_GRACE_MS = 2000;
const SHORTEST_POLL_MS = 100;

export function route(id: string): string {
  return recordRoute("work", id);
}

export function submission(hub: Hub, sandbox: string | undefined, request: object, fields: object = {}): Request {
  return { method: "POST", route: "/v1/work", json: { sandbox, request, wait: hub.wait, ...fields } };
}

/**
 * Submits a work that takes effect without a further request.
 *
 * Only the hub's answer has the id by which the work can be canceled, so an abort waits a moment for that answer. A
 * submission that the rate limit has refused has started no work, so an abort ends it at once.
 */
export async function submit(hub: Hub, request: Request): Promise<Receipt> {
  hub.signal?.throwIfAborted();
  const delayed = new AbortController();
  const abortLater = () => {
    const abort = () => {
      delayed.abort(hub.signal?.reason);
    };
    setTimeout(abort, ABORT_GRACE_MS).unref();
  };
  hub.signal?.addEventListener("abort", abortLater);
  try {
    return decodeReceipt(await new Hub(hub.connection, delayed.signal, hub.signal).change<ReceiptJson>(request));
  } catch (error) {
    hub.signal?.throwIfAborted();
    throw error;
  } finally {
    hub.signal?.removeEventListener("abort", abortLater);
  }
}

/** Submits a work that needs nothing more from its caller, waits for it, and cancels it if that caller gives up. */
export async function run(hub: Hub, request: Request): Promise<Receipt> {
  const receipt = await submit(hub, request);
  return cancelingOnFailure(hub, receipt.id, () => awaitOutcome(hub, receipt));
}

export async function awaitOutcome(hub: Hub, receipt: Receipt): Promise<Receipt> {
  try {
    return await wait(hub, receipt);
  } catch (error) {
    throw error instanceof Interruption ? outcomeUnknown(receipt.id, error) : error;
  }
}

export function outcomeUnknown(id: string, cause: Interruption): SluiceError {
  return failure("outcome_unknown", `the hub has all that the work needs, but no receipt came: ${cause.message}`, {
    remedy: `\`sluice work wait ${id}\` tells whether the change took effect.`,
    cause,
  });
}

/** Returns a receipt for something of which the hub has made no work. */
export function localReceipt(kind: string, state: string): Receipt {
  return decodeReceipt({ id: "", kind, state, sandbox: "", files: 0, bytes: 0, skipped: [], skipped_total: 0 });
}

/** Returns a work's current receipt. */
export async function show(hub: Hub, id: string): Promise<Receipt> {
  return decodeReceipt(await hub.call<ReceiptJson>({ route: route(id) }));
}

/** Returns a work's receipt, once the work has ended or at most `waitMs` has passed. */
export async function poll(hub: Hub, id: string, waitMs: number): Promise<Receipt> {
  return decodeReceipt(await hub.poll<ReceiptJson>(route(id), waitMs));
}

/** Returns a work's final receipt, or throws the work's failure. */
export async function wait(hub: Hub, latest: Receipt, timeoutMs = Infinity): Promise<Receipt> {
  const deadline = performance.now() + timeoutMs;
  let receipt = latest;
  while (!receipt.ended) {
    const asked = performance.now();
    if (asked >= deadline) {
      const message = `work ${receipt.id} has not ended within ${timeoutMs} ms`;
      throw failure("timeout", message, { remedy: "It goes on.", retryable: true });
    }
    receipt = await poll(hub, receipt.id, Math.min(deadline - asked, hub.connection.longPollMs));
    // A cache, or a hub that is stopping, can answer at once. The client must not spin then.
    const pauseMs = Math.min(asked + SHORTEST_POLL_MS, deadline) - performance.now();
    if (!receipt.ended && pauseMs > 0) {
      await sleep(pauseMs, hub.signal);
    }
  }
  return checked(receipt);
}

export async function cancel(hub: Hub, id: string): Promise<Receipt> {
  return decodeReceipt(await hub.call<ReceiptJson>({ method: "DELETE", route: route(id) }));
}

/** Runs some steps of a work, and cancels the work if they fail or are aborted. */
export async function cancelingOnFailure<T>(hub: Hub, id: string, steps: () => Promise<T>): Promise<T> {
  hub.connection.openWorks.add(id);
  try {
    return await steps();
  } catch (error) {
    const hasEnded = error instanceof SluiceError && error.receipt?.id === id;
    if (!hasEnded) {
      await abandon(hub, id);
    }
    throw error;
  } finally {
    hub.connection.openWorks.delete(id);
  }
}

/** Cancels a work in such a way that a call which repeats its idempotency key starts a new attempt. */
export function abandon(hub: Hub, id: string): Promise<void> {
  return cleanUp(hub, { route: route(id), headers: { "Sluice-Retry": "?1" } });
}

/** Drops a work's output, or the bundle that the work has made. */
export function release(hub: Hub, id: string): Promise<void> {
  return cleanUp(hub, { route: `${route(id)}/content` });
}

/** Makes one DELETE, even after an abort. If it fails, the hub does the same by itself after a while. */
async function cleanUp(hub: Hub, request: Request): Promise<void> {
  await new Hub(hub.connection).callOnce({ ...request, method: "DELETE", timeoutMs: 10_000 }).catch(() => undefined);
}
