/** Turns an answer that is no success into an error. */
import { failure, invalid, type SluiceError, UnavailableError } from "./errors.js";
import { decodeError, type ErrorJson } from "./receipt.js";

/**
 * The hub did not answer, or asked for the request to be made again.
 *
 * It is safe to repeat any request: a change has an idempotency key, and a transfer resumes at an offset.
 */
export class Interruption extends UnavailableError {
  /** False if no connection was made, so that the request cannot have taken effect. */
  connected = true;
  /** True if the connection was open, but stayed silent for too long. */
  stalled = false;
  retryAfterMs = 0;
}

/** The key's rate limit has refused the request, and the hub has done nothing for it. */
export class RateLimited extends Interruption {
  override connected = false;
}

export function unreachable(url: string, reason: string, options?: ErrorOptions): Interruption {
  return new Interruption("hub_unreachable", `cannot reach the hub at ${url}: ${reason}`, {
    ...options,
    remedy: "Check that sluice-hub is running, and check url in client.toml or SLUICE_URL.",
    retryable: true,
  });
}

export interface AnswerHead {
  status: number;
  headers: { get(name: string): string | null };
}

const statuses = new WeakMap<Error, number>();

/** Returns the HTTP status of an error that came as an answer. */
export function statusOf(error: unknown): number | undefined {
  return error instanceof Error ? statuses.get(error) : undefined;
}

export function notAHub(url: string, status: number): SluiceError {
  return invalid(
    `${url} answered with status ${status}, but not as a Sluice hub does`,
    "Check url in client.toml, and any proxy in front of the hub.",
  );
}

export function parseObject(text: string): object | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === "object" && value !== null && !Array.isArray(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

export function refusal(url: string, answer: AnswerHead, body: string): SluiceError {
  const problem = problemIn(answer, body);
  // The answer to a HEAD has the content type of a problem document, but no body.
  const isOfRateLimit = problem?.retry_after !== undefined || (hasProblemType(answer) && body === "");
  const error = answer.status === 429 && isOfRateLimit ? rateLimited(answer, problem) : classify(url, answer, problem);
  statuses.set(error, answer.status);
  return error;
}

type Problem = ErrorJson & { detail: string; retry_after?: number };

function hasProblemType({ headers }: AnswerHead): boolean {
  return headers.get("Content-Type")?.startsWith("application/problem+json") ?? false;
}

function problemIn(answer: AnswerHead, body: string): Problem | undefined {
  // The content type matters, because gateways have JSON errors with a "code" of their own.
  const problem = hasProblemType(answer) ? parseObject(body) : undefined;
  return problem && "code" in problem && "detail" in problem ? (problem as Problem) : undefined;
}

function retryAfterMs(headers: AnswerHead["headers"]): number {
  return Math.max(1000 * Number(headers.get("Retry-After")) || 0, 0);
}

function rateLimited({ headers }: AnswerHead, problem: Problem | undefined): RateLimited {
  // On the routes of a work, the hub's own code is hub_unreachable, which is meant for older clients.
  const message = problem?.detail ?? "the key is over its rate limit";
  const error = new RateLimited("busy", message, { remedy: problem?.remedy, retryable: true });
  error.retryAfterMs = Math.max(1000 * (problem?.retry_after ?? 1), retryAfterMs(headers));
  return error;
}

const UNKNOWN_TO_HUB = [
  /^the API has no such route/,
  /^"\w+" is not a parameter of this route/,
  /^the body is not the JSON that this route takes: unknown field/,
];

function classify(url: string, { status, headers }: AnswerHead, problem: Problem | undefined): SluiceError {
  const isWrongOffset = status === 409 && headers.get("Upload-Offset") !== null && !problem?.receipt;
  const isHubInTrouble = problem?.code === "hub_unreachable" && !problem.receipt;
  const isProxyInTrouble = !problem && ([425, 429].includes(status) || (status >= 500 && ![501, 505].includes(status)));
  if ([408, 423].includes(status) || isWrongOffset || isHubInTrouble || isProxyInTrouble) {
    const interruption = unreachable(url, problem?.detail ?? `the answer was status ${status}`);
    interruption.retryAfterMs = retryAfterMs(headers);
    return interruption;
  }
  if (problem && UNKNOWN_TO_HUB.some((pattern) => pattern.test(problem.detail))) {
    return failure("unsupported", `the hub does not support this request: ${problem.detail}`, {
      remedy: "Nothing was changed. Upgrade the hub, or check url in client.toml.",
    });
  }
  if (problem) {
    return decodeError(problem);
  }
  if ([413, 414, 431].includes(status)) {
    return failure("limit_exceeded", `${url} refused the size of the request, with status ${status}`, {
      remedy: "If nginx is in front of the hub, set client_max_body_size 0.",
    });
  }
  return notAHub(url, status);
}

/** Returns the SHA-256 of a Repr-Digest or Content-Digest header, in hex. */
export function digestIn(header: string | null): string | undefined {
  const encoded = /sha-256=:([A-Za-z0-9+/]{43}=):/.exec(header ?? "")?.[1];
  return encoded && Array.from(atob(encoded), (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join("");
}
