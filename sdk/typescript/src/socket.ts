/** A WebSocket to the hub, whose failures are the same errors as those of any other request. */
import { type Dispatcher, WebSocket } from "undici";

import type { Connection } from "./connection.js";
import * as encode from "./encode.js";
import { headersOf, stall } from "./exchange.js";
import type { Hub } from "./hub.js";
import { unlessAborted, withinRateLimit } from "./shared/backoff.js";
import type { SluiceError } from "./shared/errors.js";
import { type AnswerHead, notAHub, parseObject, RateLimited, refusal, unreachable } from "./shared/refusal.js";

export class Socket implements Disposable {
  readonly #hub: Hub;
  readonly #socket: WebSocket;
  readonly #inbox: (string | ArrayBuffer)[] = [];
  #failure: { error: unknown } | undefined;
  #wake: () => void = () => undefined;
  #destroy: () => void = () => undefined;

  /** Connects, and waits for the key's rate limit if need be. Any other failure is thrown by `receive`. */
  static open(hub: Hub, route: string, query: encode.Query): Promise<Socket> {
    const attempt = async () => {
      const socket = new Socket(hub, route, query);
      try {
        await socket.#awaitMessageOrFailure();
        if (socket.#failure?.error instanceof RateLimited) {
          throw socket.#failure.error;
        }
        return socket;
      } catch (error) {
        socket[Symbol.dispose]();
        throw error;
      }
    };
    return withinRateLimit(attempt, hub.connection.longestOutageMs, hub.signal);
  }

  private constructor(hub: Hub, route: string, query: encode.Query) {
    const { config, dispatcher } = hub.connection;
    const onFailure = (error: SluiceError) => {
      this.fail(error);
    };
    const onConnect = (destroy: () => void) => {
      this.#destroy = destroy;
    };
    this.#hub = hub;
    this.#socket = new WebSocket(config.url + route + encode.queryString(query), {
      headers: hub.connection.headers(),
      dispatcher: dispatcher.compose(observeHandshake(hub.connection, onConnect, onFailure)),
    });
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => {
      this.#inbox.push(data as string | ArrayBuffer);
      this.#wake();
    };
    this.#socket.onclose = ({ code }) => {
      this.fail(unreachable(config.url, `the WebSocket was closed with code ${code}`));
    };
  }

  /** Sends bytes as a binary message, and anything else as JSON. */
  send(message: Uint8Array | object): void {
    this.#socket.send(message instanceof Uint8Array ? message : JSON.stringify(message));
  }

  /** Makes `receive` throw an error, once the messages that have already come are taken. */
  fail(error: unknown): void {
    this.#failure ??= { error };
    this.#wake();
  }

  /** Returns the next message: its bytes if it is binary, and otherwise its JSON. */
  async receive(): Promise<Buffer | object> {
    this.#hub.signal?.throwIfAborted();
    if (this.#inbox.length === 0 && this.#failure === undefined) {
      await this.#awaitMessageOrFailure();
    }
    const message = this.#inbox.shift();
    if (message === undefined) {
      throw this.#failure?.error;
    }
    const decoded = typeof message === "string" ? parseObject(message) : Buffer.from(message);
    if (decoded === undefined) {
      throw notAHub(this.#hub.url, 101);
    }
    return decoded;
  }

  async #awaitMessageOrFailure(): Promise<void> {
    const { connection, signal } = this.#hub;
    const watchdog = setTimeout(() => {
      this.fail(stall(connection, connection.timeoutMs));
    }, connection.timeoutMs);
    try {
      await unlessAborted(new Promise<void>((resolve) => (this.#wake = resolve)), signal);
    } finally {
      clearTimeout(watchdog);
    }
  }

  [Symbol.dispose](): void {
    this.#socket.close();
    // A peer that has gone would never finish the closing handshake, and the connection would keep Node running.
    this.#destroy();
  }
}

/** The WebSocket API hides why a handshake failed, and cannot drop its connection. This interceptor provides both. */
function observeHandshake(
  connection: Connection,
  onConnect: (destroy: () => void) => void,
  onFailure: (error: SluiceError) => void,
): Dispatcher.DispatcherComposeInterceptor {
  return (dispatch) => (options, handler) => {
    const body: Buffer[] = [];
    let head: AnswerHead = { status: 0, headers: headersOf({}) };
    return dispatch(options, {
      onRequestStart(controller, context) {
        handler.onRequestStart?.(controller, context);
      },
      onRequestUpgrade(controller, statusCode, upgradeHeaders, socket) {
        onConnect(() => socket.destroy());
        handler.onRequestUpgrade?.(controller, statusCode, upgradeHeaders, socket);
      },
      onResponseStart(_controller, status, headers) {
        head = { status, headers: headersOf(headers) };
      },
      onResponseData(_controller, chunk) {
        body.push(chunk);
      },
      onResponseEnd(controller) {
        const error = refusal(connection.config.url, head, Buffer.concat(body).toString());
        onFailure(error);
        handler.onResponseError?.(controller, error);
      },
      onResponseError(controller, cause) {
        onFailure(connection.errorFor(cause));
        handler.onResponseError?.(controller, cause);
      },
    });
  };
}
