import * as command from "./command.js";
import type { Connection } from "./connection.js";
import { beginCall, newToken } from "./hub.js";
import type { Gap, Output } from "./models.js";
import type { Data } from "./options.js";
import { unlessAborted } from "./shared/backoff.js";
import type { CallOptions } from "./shared/options.js";
import type { Exit, Receipt } from "./shared/receipt.js";
import { Source } from "./source.js";
import * as work from "./work.js";

export interface OutputOptions extends CallOptions {
  /** Where to start. This is the `offset` of the last piece that has been read. */
  offset?: number;
  /** If this is false, the output ends where it has come to, and not with the command. */
  follow?: boolean;
}

export interface WaitOptions extends CallOptions {
  /** After this time the call fails with the code "timeout", and the work goes on. */
  timeoutMs?: number;
}

/**
 * A command in the background. It needs no caller, and outlives a restart of the hub or the host's agent.
 *
 * Disposing of the handle ends the command. Aborting one of the handle's calls ends only that call.
 */
export class Process implements AsyncDisposable {
  /** The id of the command's work. `Client.process` takes it. */
  readonly id: string;
  readonly #connection: Connection;
  readonly #route: string;

  /** @internal */
  constructor(connection: Connection, id: string) {
    this.id = id;
    this.#connection = connection;
    this.#route = work.route(id);
  }

  /** Yields the output. The host keeps the latest 1 MiB and never waits for a reader; a Gap stands for the rest. */
  async *output(options: OutputOptions = {}): AsyncGenerator<Output | Gap, void> {
    const hub = beginCall(this.#connection, options, "offset", "follow");
    yield* command.output(hub, this.id, options.offset ?? 0, options.follow ?? true);
  }

  /** Sends input to a command that was started with `interactive`, and waits until the command has it. */
  async write(data: Data, options: CallOptions = {}): Promise<void> {
    const hub = beginCall(this.#connection, options);
    const source = Source.of(data);
    // Each call has a name of its own, under which the host skips the bytes that a repeated request brings again.
    const query = { wait: hub.wait, client: newToken(), offset: 0 };
    try {
      for (;;) {
        const body = await unlessAborted(source.read(query.offset), hub.signal);
        if (body.length === 0) {
          return;
        }
        await hub.change({ method: "POST", route: `${this.#route}/input`, query, body });
        query.offset += body.length;
      }
    } finally {
      source.close();
    }
  }

  /** Ends the command's input. */
  async closeStdin(options: CallOptions = {}): Promise<void> {
    const hub = beginCall(this.#connection, options);
    await hub.call({ method: "POST", route: `${this.#route}/input`, query: { wait: hub.wait, eof: true } });
  }

  /** Sends a signal, such as "SIGINT" or "HUP", once. This does not wait for the command to end. */
  async signal(name = "SIGTERM", options: CallOptions = {}): Promise<void> {
    const hub = beginCall(this.#connection, options);
    const route = `${this.#route}/signal`;
    await hub.change({ method: "POST", route, query: { wait: hub.wait }, json: { signal: name } });
  }

  /** Waits for the command to end, and returns how it ended. */
  async wait(options: WaitOptions = {}): Promise<Exit> {
    const hub = beginCall(this.#connection, options, "timeoutMs");
    return command.exitOf(await work.wait(hub, await work.show(hub, this.id), options.timeoutMs));
  }

  /** Ends the command and all of its processes, after its `graceMs`. It does nothing to a command that has ended. */
  async cancel(options: CallOptions = {}): Promise<Receipt> {
    return work.cancel(beginCall(this.#connection, options), this.id);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.cancel();
  }
}
