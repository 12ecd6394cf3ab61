/** Copies a bundle into sandboxes, and copies between two sandboxes through a temporary bundle. */
import { show } from "./bundle.js";
import { requestOut } from "./copy/download.js";
import { joinSkips } from "./copy/limits.js";
import * as encode from "./encode.js";
import type { Request } from "./exchange.js";
import { Hub } from "./hub.js";
import type { CopyBetweenOptions, PlaceOptions, Remote } from "./options.js";
import { destination } from "./send.js";
import { hasCode, invalid, PlacementError, SluiceError } from "./shared/errors.js";
import type { Receipt } from "./shared/receipt.js";
import * as work from "./work.js";

export const PLACE_OPTIONS = ["followLinks", "replace", "strict", "owner", "idempotencyKey"] as const;

/** This bounds the connections that one call has to the hub. */
const PLACEMENTS_AT_ONCE = 16;

function submission(hub: Hub, bundle: string, { sandbox, path }: Remote, options: PlaceOptions): Request {
  const { replace, strict } = options;
  const request = { ...destination(path, options.owner, { replace, strict }), follow_links: options.followLinks };
  // Each destination is a work of its own, and so needs an idempotency key of its own.
  const headers = encode.idempotencyHeader(options.idempotencyKey, `#${sandbox}:${path}`);
  return { ...work.submission(hub, sandbox, request, { from_bundle: encode.bundleName(bundle) }), headers };
}

export async function placeInOne(hub: Hub, bundle: string, to: Remote, options: PlaceOptions): Promise<Receipt> {
  return work.run(hub, submission(hub, bundle, to, options));
}

export async function placeInAll(
  hub: Hub,
  bundle: string,
  given: readonly Remote[],
  options: PlaceOptions,
): Promise<Receipt[]> {
  if (!Array.isArray(given) || given.length === 0) {
    throw invalid("placing a bundle needs an array with at least one destination");
  }
  const destinations = given.map(encode.remote);
  const id = await resolve(hub, bundle, options.idempotencyKey !== undefined);
  // All submissions are built first, so that a wrong option fails the call before anything is copied.
  const waiting = destinations.map((to) => ({ to, request: submission(hub, id, to, options) })).entries();
  const receipts: Receipt[] = [];
  const workThrough = async () => {
    // Node warns of a signal with more than ten listeners, so each worker derives its own.
    const own = new Hub(hub.connection, hub.callersSignal);
    for (const [index, { to, request }] of waiting) {
      receipts[index] = await work.run(own, request).catch((error: unknown) => receiptOfFailure(own, to, error));
    }
  };
  // After an abort, the call ends only once every worker has canceled its work.
  for (const outcome of await Promise.allSettled(Array.from({ length: PLACEMENTS_AT_ONCE }, workThrough))) {
    if (outcome.status === "rejected") {
      throw outcome.reason;
    }
  }
  check(receipts);
  return receipts;
}

/** Returns a bundle's id. A name is looked up only once, so that all destinations get the same bundle. */
async function resolve(hub: Hub, bundle: string, mayBeRepeat: boolean): Promise<string> {
  try {
    return (await show(hub, bundle)).id;
  } catch (error) {
    // The hub recognises a repeated placement even after the bundle has gone.
    if (mayBeRepeat && hasCode(error, "not_found", "expired")) {
      return bundle;
    }
    throw error;
  }
}

function receiptOfFailure(hub: Hub, to: Remote, error: unknown): Receipt {
  hub.signal?.throwIfAborted();
  if (!(error instanceof SluiceError)) {
    throw error;
  }
  return error.receipt?.error ? error.receipt : { ...work.localReceipt("in", "failed"), ...to, error };
}

/** Throws a PlacementError if any destination has failed. */
function check(receipts: Receipt[]): void {
  const failed = receipts.filter(({ error }) => error !== undefined);
  const first = failed[0];
  if (first?.error === undefined) {
    return;
  }
  const { code, message, retryable } = first.error;
  const allFailedAlike = receipts.every(({ error }) => error?.code === code);
  const count = `${failed.length} of ${receipts.length} destinations`;
  const summary = new PlacementError(
    allFailedAlike ? code : "partial",
    `the bundle could not be placed in ${count}; in ${first.sandbox}: ${message}`,
    {
      remedy: "The error's receipts have each cause. Place the bundle again where it failed.",
      retryable: allFailedAlike && retryable,
    },
  );
  summary.receipts = receipts;
  throw summary;
}

export async function copyBetween(hub: Hub, from: Remote, to: Remote, options: CopyBetweenOptions): Promise<Receipt> {
  const request = requestOut(from.path, options, { compress: "auto" });
  const reading = work.submission(hub, from.sandbox, request, { bundle: { temporary: true } });
  const submitted = await work.submit(hub, reading).catch((error: unknown) => {
    // Reading the source changes nothing, so a lost answer is only an outage.
    throw hasCode(error, "outcome_unknown") ? error.cause : error;
  });
  const { id } = submitted;
  hub.connection.temporaryBundles.add(id);
  try {
    const read = await work.cancelingOnFailure(hub, id, () => work.wait(hub, submitted));
    // The hub removes the bundle by itself once it has been placed.
    const placed = await placeInOne(hub, id, to, options);
    return { ...placed, ...joinSkips(read, placed) };
  } catch (error) {
    await work.release(hub, id);
    throw error;
  } finally {
    hub.connection.temporaryBundles.delete(id);
  }
}
