import type { Receipt } from "./receipt.js";

interface ErrorDetails extends ErrorOptions {
  remedy?: string | undefined;
  retryable?: boolean | undefined;
}

/**
 * A failure of Sluice, of the hub's connection, or of the local side of a copy.
 *
 * Branch on `code` or on a subclass. A newer hub may send a code that has no subclass here.
 */
export class SluiceError extends Error {
  override name = "SluiceError";
  /** What kind of failure it is, such as "not_found" or "symlink". */
  readonly code: string;
  /** What to do about it, if the answer is known. */
  readonly remedy: string | undefined;
  /** Whether the same call may succeed later. The call has then changed nothing. */
  readonly retryable: boolean;
  /** The receipt of the work that failed, if the call had come that far. */
  receipt: Receipt | undefined;

  constructor(code: string, message: string, details: ErrorDetails = {}) {
    super(message, details);
    this.code = code;
    this.remedy = details.remedy;
    this.retryable = details.retryable ?? false;
  }

  /** Returns the code, the message and, on a line of its own, the remedy. */
  override toString(): string {
    const text = `${this.code}: ${this.message}`;
    return this.remedy ? `${text}\n${this.remedy}` : text;
  }
}

/** There is no such path, work, bundle or key, or `include` matched nothing. */
export class NotFoundError extends SluiceError {
  override name = "NotFoundError";
}

/** There is no such sandbox, or it was replaced during the call. */
export class SandboxNotFoundError extends SluiceError {
  override name = "SandboxNotFoundError";
}

/** The key is not valid or does not allow the call, or the hub's certificate is not trusted. */
export class AccessError extends SluiceError {
  override name = "AccessError";
}

/** The file does not meet `ifMatch` or `create`. Nothing was changed. */
export class PreconditionFailedError extends SluiceError {
  override name = "PreconditionFailedError";
}

/** The bytes that arrived are not those that were sent. A write or a copy has changed nothing. */
export class DigestMismatchError extends SluiceError {
  override name = "DigestMismatchError";
}

/** The hub, the sandbox's host or its engine is down or busy. The call is worth repeating later. */
export class UnavailableError extends SluiceError {
  override name = "UnavailableError";
}

/** A bundle could not be placed in some of its destinations. The code is "partial", unless all failed alike. */
export class PlacementError extends SluiceError {
  override name = "PlacementError";
  /** The receipt of each destination, in the order in which they were given. That of a failed one has its `error`. */
  receipts: Receipt[] = [];
}

const CLASSES = new Map([
  ["not_found", NotFoundError],
  ["sandbox_not_found", SandboxNotFoundError],
  ["unauthenticated", AccessError],
  ["forbidden", AccessError],
  ["precondition_failed", PreconditionFailedError],
  ["digest_mismatch", DigestMismatchError],
  ["hub_unreachable", UnavailableError],
  ["provider_offline", UnavailableError],
  ["busy", UnavailableError],
  ["timeout", UnavailableError],
]);

/** Returns an error of the class that belongs to the code. */
export function failure(code: string, message: string, details?: ErrorDetails): SluiceError {
  const ErrorClass = CLASSES.get(code) ?? SluiceError;
  return new ErrorClass(code, message, details);
}

/** Returns the error for an argument or a setting that cannot be used. */
export function invalid(message: string, remedy?: string): SluiceError {
  return failure("invalid_request", message, { remedy });
}

export function hasCode(error: unknown, ...codes: string[]): error is SluiceError {
  return error instanceof SluiceError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Quotes a name for a message. A guest chooses its names, so their control characters are escaped. */
export function quote(name: string): string {
  return JSON.stringify(name);
}

export function checkDigest(size: number, received: string, sent: string | undefined): void {
  if (received !== sent) {
    const message = `${size} bytes with SHA-256 ${received} arrived, but the host sent bytes with ${sent ?? "none"}`;
    throw failure("digest_mismatch", message, { remedy: "Read it again." });
  }
}
