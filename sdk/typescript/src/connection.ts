import { type Dispatcher, EnvHttpProxyAgent } from "undici";

import type { Config } from "./config.js";
import { currentRequestId } from "./request-id.js";
import { failure, invalid, messageOf, type SluiceError } from "./shared/errors.js";
import { unreachable } from "./shared/refusal.js";

/** Formats a duration as the hub's parameter `wait` takes it. */
export function waitText(ms: number): string {
  return `${Math.ceil(ms)}ms`;
}

/** What all calls of one client share: the settings, and the pool of connections to the hub. */
export class Connection {
  readonly config: Config;
  readonly dispatcher: Dispatcher;
  /** How long the hub may wait for a sandbox's host. */
  readonly wait: string;
  /** How long the hub may hold a poll. That is below a proxy's usual timeout, and the client's own. */
  readonly longPollMs: number;
  /** How long a connection may be silent. An idle stream has a heartbeat every 10 seconds. */
  readonly timeoutMs: number;
  /** How long a request is repeated while the hub is away, or while the key's rate limit refuses it. */
  readonly longestOutageMs: number;
  /** The ids of the works that must be canceled if their calls are abandoned. */
  readonly openWorks = new Set<string>();
  /** The ids of the bundles that must be removed if the copies that they carry are abandoned. */
  readonly temporaryBundles = new Set<string>();
  hasAnswered = false;
  #isClosed = false;

  constructor(config: Config) {
    this.config = config;
    this.wait = waitText(config.waitMs);
    this.longPollMs = Math.min(20_000, config.noProgressMs / 2);
    this.timeoutMs = config.waitMs + Math.max(config.noProgressMs, 15_000);
    this.longestOutageMs = Math.max(config.waitMs, 30_000);
    const tls = { rejectUnauthorized: true, ...(config.ca ? { ca: config.ca } : {}) };
    try {
      // undici's own timeouts are off, because each request has a watchdog that knows when the hub owes it bytes.
      this.dispatcher = new EnvHttpProxyAgent({ connect: tls, requestTls: tls, headersTimeout: 0, bodyTimeout: 0 });
    } catch (cause) {
      throw invalid(
        `the proxy cannot be used: ${messageOf(cause)}`,
        "Set HTTPS_PROXY to a URL, such as http://HOST:PORT.",
      );
    }
  }

  /** Returns the headers that every request has. */
  headers(): Record<string, string> {
    const { key } = this.config;
    const requestId = currentRequestId() ?? this.config.requestId;
    return {
      "Accept-Encoding": "identity",
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(requestId && { "X-Request-Id": requestId }),
    };
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.dispatcher.destroy();
  }

  /** Returns the error for a request whose connection has failed. */
  errorFor(thrown: unknown): SluiceError {
    if (this.#isClosed) {
      return failure("canceled", "the client has been closed");
    }
    const { url } = this.config;
    const cause = rootCause(thrown);
    const { code = "", syscall = "" } = cause as NodeJS.ErrnoException;
    if (/CERT|^UNABLE_TO_VERIFY|^INVALID_(CA|PURPOSE)$/.test(code)) {
      return failure("unauthenticated", `the certificate of ${url} is not trusted: ${cause.message}`, {
        remedy: "Check url and ca in client.toml, or SLUICE_CA_FILE. The key was not sent.",
      });
    }
    const interruption = unreachable(url, cause.message || code, { cause });
    const isBeforeRequest = /^(UND_ERR_CONNECT_TIMEOUT|ERR_SSL_WRONG_VERSION_NUMBER)$/.test(code);
    const isRefusedByProxy = cause.message.startsWith("Proxy response");
    interruption.connected = !(["connect", "getaddrinfo"].includes(syscall) || isBeforeRequest || isRefusedByProxy);
    return interruption;
  }
}

/** undici and Node wrap some failures, such as those of a proxy or of a host with several addresses. */
function rootCause(thrown: unknown): Error {
  if (thrown instanceof AggregateError) {
    return rootCause(thrown.errors[0]);
  }
  if (!(thrown instanceof Error)) {
    return new Error(String(thrown));
  }
  return thrown.cause instanceof Error ? rootCause(thrown.cause) : thrown;
}
