/** Sends a command its input and reads its output, over a WebSocket that resumes after a lost connection. */
import { type Hub, mayResume, newToken } from "./hub.js";
import type { Gap, Output } from "./models.js";
import { Retry } from "./retry.js";
import { decodeError, decodeReceipt, type ErrorJson, type Receipt, type ReceiptJson } from "./shared/receipt.js";
import { Socket } from "./socket.js";
import type { Source } from "./source.js";
import * as work from "./work.js";

/** The command waits until its output is acknowledged. */
const ACKNOWLEDGE_EVERY = 4 << 10;
const STDERR = 2;

interface InputStatus {
  /** How much input the command has been given. */
  offset: number;
  /** How far the hub takes input for now. */
  limit: number;
  closed?: boolean;
}

interface Notice {
  error?: ErrorJson;
  receipt?: ReceiptJson;
  gap?: { bytes?: number };
  input?: InputStatus;
}

/** Yields a command's output across any number of connections, and returns its receipt. */
export async function* attach(hub: Hub, id: string, stdin: Source): AsyncGenerator<Output | Gap, Receipt> {
  const retry = new Retry(hub);
  const client = newToken();
  let received = 0;
  let taken = 0;
  for (;;) {
    try {
      const query = { wait: hub.wait, client, offset: received, input_offset: taken, ack: true };
      using socket = await Socket.open(hub, `${work.route(id)}/attach`, query);
      using input = new InputPump(socket, stdin, taken);
      let acknowledged = received;
      for (;;) {
        const message = await socket.receive();
        const notice: Notice = Buffer.isBuffer(message) ? {} : message;
        if (Buffer.isBuffer(message)) {
          received += message.length - 1;
          yield { type: message[0] === STDERR ? "stderr" : "stdout", data: message.subarray(1), offset: received };
        } else if (notice.error) {
          throw decodeError(notice.error);
        } else if (notice.receipt) {
          return decodeReceipt(notice.receipt);
        } else if (notice.gap) {
          received += notice.gap.bytes ?? 0;
          yield { type: "gap", bytes: notice.gap.bytes };
        } else if (notice.input) {
          taken = Math.min(Math.max(notice.input.offset, taken), input.sent);
          input.allow(notice.input);
        }
        retry.noteProgress();
        if (received - acknowledged >= ACKNOWLEDGE_EVERY) {
          acknowledged = received;
          socket.send({ ack: acknowledged });
        }
      }
    } catch (error) {
      if (stdin.hasFailed || !mayResume(error)) {
        throw error;
      }
      await retry.pause(error);
    }
  }
}

/** Sends input on one connection. It runs beside the reading of output, because the input may depend on the output. */
class InputPump implements Disposable {
  readonly #socket: Socket;
  readonly #stdin: Source;
  /** The offset up to which input has been sent. */
  sent: number;
  #limit = 0;
  #isRunning = false;
  #isFinished = false;

  constructor(socket: Socket, stdin: Source, offset: number) {
    this.#socket = socket;
    this.#stdin = stdin;
    this.sent = offset;
  }

  /** Starts to send as much input as the hub's latest status allows. */
  allow(status: InputStatus): void {
    this.#limit = status.limit;
    this.#isFinished ||= status.closed ?? false;
    if (this.#isRunning || this.#isFinished) {
      return;
    }
    this.#isRunning = true;
    this.#run().catch((error: unknown) => {
      this.#socket.fail(error);
    });
  }

  async #run(): Promise<void> {
    for (;;) {
      const data = await this.#stdin.read(this.sent);
      if (this.#isFinished) {
        return;
      }
      if (data.length === 0) {
        this.#isFinished = true;
        this.#socket.send({ eof: true });
        return;
      }
      if (this.sent >= this.#limit) {
        this.#isRunning = false;
        return;
      }
      const allowed = data.subarray(0, this.#limit - this.sent);
      this.#socket.send(allowed);
      this.sent += allowed.length;
    }
  }

  [Symbol.dispose](): void {
    this.#isFinished = true;
  }
}
