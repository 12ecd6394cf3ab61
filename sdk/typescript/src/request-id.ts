/** The id by which a caller finds its own requests in receipts, audit records and the logs of both daemons. */
import { AsyncLocalStorage } from "node:async_hooks";

import { matches } from "./encode.js";
import { invalid, quote } from "./shared/errors.js";

const storage = new AsyncLocalStorage<string>();

/**
 * Runs a function, and gives an id to all requests that it makes, including those after an `await`.
 *
 * The id appears in receipts, in audit records, and in the logs of the hub and the agent. It overrides
 * SLUICE_REQUEST_ID. An iterator makes its requests while it is iterated, so iterate it inside the function.
 */
export function withRequestId<T>(id: string, run: () => T): T {
  return storage.run(checkedRequestId(id), run);
}

export function currentRequestId(): string | undefined {
  return storage.getStore();
}

export function checkedRequestId(id: string): string {
  // The hub would cut a longer id short, and other characters do not survive in a header.
  if (!matches(id, /^[ -~]{1,128}$/) || id !== id.trim()) {
    throw invalid(
      `${quote(id)} cannot be a request id`,
      "Give 1 to 128 printable ASCII characters, with no space at either end.",
    );
  }
  return id;
}
