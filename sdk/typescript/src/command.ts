/** Starts commands, and reads their output. */
import { attach } from "./attach.js";
import * as decode from "./decode.js";
import * as encode from "./encode.js";
import type { Request } from "./exchange.js";
import type { Hub } from "./hub.js";
import type { Gap, Output } from "./models.js";
import type { StartOptions } from "./options.js";
import { SHORT_POLL_MS } from "./retry.js";
import { failure, invalid, quote, SluiceError } from "./shared/errors.js";
import { checked, decodeReceipt, type Exit, type Receipt, type ReceiptJson } from "./shared/receipt.js";
import type { Source } from "./source.js";
import * as work from "./work.js";

export interface Command extends StartOptions {
  sandbox: string;
  args: readonly string[];
  workdir: string;
}

function isListOfStrings(value: unknown): boolean {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}

function variables(env: Readonly<Record<string, unknown>>): string[] {
  return Object.entries(env).map(([name, value]) => {
    if (name.includes("=")) {
      throw invalid('the name of a variable cannot have a "="');
    }
    if (typeof value !== "string") {
      throw invalid(`the value of the variable ${quote(name)} is not a string`);
    }
    return `${name}=${value}`;
  });
}

function submission(hub: Hub, kind: "exec" | "process", given: Command, detach = false): Request {
  if (!isListOfStrings(given.args)) {
    throw invalid("a command is an array of strings, which no shell reads", 'Use ["sh", "-c", script].');
  }
  const command = {
    args: given.args,
    user: given.user,
    timeout: encode.nanoseconds(given.timeoutMs),
    grace: given.graceMs === 0 ? undefined : encode.nanoseconds(given.graceMs),
    interactive: given.terminal ? true : given.interactive,
    terminal: given.terminal,
  };
  // The command could follow a link to its working directory by itself, so refusing one would protect nothing.
  const request = { kind, path: encode.pathJson(given.workdir), command, follow_links: true };
  return work.submission(hub, given.sandbox, request, { env: variables(given.env ?? {}), detach });
}

/** Submits a process, and returns once it has started. */
export async function start(hub: Hub, command: Command, { background }: { background: boolean }): Promise<Receipt> {
  let receipt = await work.submit(hub, submission(hub, "process", command, background));
  await work.cancelingOnFailure(hub, receipt.id, async () => {
    while (receipt.state === "pending") {
      receipt = await work.poll(hub, receipt.id, SHORT_POLL_MS);
    }
    hub.signal?.throwIfAborted();
  });
  return checked(receipt);
}

/** Yields the output of a command in the foreground, and returns how it ended. */
export async function* run(hub: Hub, command: Command, stdin: Source | undefined): AsyncGenerator<Output, Exit> {
  const { id } = stdin
    ? await start(hub, { ...command, interactive: true }, { background: false })
    : await work.submit(hub, submission(hub, "exec", command));
  const pieces: AsyncIterator<Output | Gap, Receipt> = stdin ? attach(hub, id, stdin) : output(hub, id, 0, true);
  let receipt: Receipt | undefined;
  hub.connection.openWorks.add(id);
  try {
    while (receipt === undefined) {
      const next = await pieces.next();
      if (next.done) {
        receipt = next.value;
      } else if (next.value.type === "gap") {
        throw failure("partial", `some output of work ${id} was lost, and the command was canceled`);
      } else {
        yield next.value;
      }
    }
  } catch (cause) {
    if (!(cause instanceof SluiceError && cause.retryable && !cause.receipt)) {
      throw cause;
    }
    throw failure("outcome_unknown", `the command may have run, but its end was not seen: ${cause.message}`, {
      remedy: `\`sluice work wait ${id}\` tells how it ended.`,
      cause,
    });
  } finally {
    // The command is still running if it failed to be read, was aborted, or its caller has left the loop.
    if (receipt === undefined) {
      await pieces.return?.();
      await work.abandon(hub, id);
    }
    hub.connection.openWorks.delete(id);
  }
  if (receipt.bytes >= work.INLINE_SIZE) {
    await work.release(hub, id);
  }
  return exitOf(receipt);
}

/** Returns how the command of a work that has ended exited, or throws the work's failure. */
export function exitOf(receipt: Receipt): Exit {
  const { exit } = checked(receipt);
  if (exit === undefined) {
    throw invalid(`work ${receipt.id} is not a command`);
  }
  return exit;
}

/** Yields a command's output from an offset, and returns its receipt. */
export async function* output(
  hub: Hub,
  id: string,
  offset: number,
  follow: boolean,
): AsyncGenerator<Output | Gap, Receipt> {
  const query = { wait: hub.wait, offset, follow };
  let isCutOff = false;
  for await (const line of hub.lines<decode.OutputJson | ReceiptJson>({ route: `${work.route(id)}/output`, query })) {
    if ("id" in line) {
      return decodeReceipt(line);
    }
    query.offset = line.offset ?? query.offset;
    for (const piece of decode.output(line)) {
      // Each new connection tells again that all further output is lost.
      const isEndless = piece.type === "gap" && piece.bytes === undefined;
      if (!(isEndless && isCutOff)) {
        yield piece;
      }
      isCutOff ||= isEndless;
    }
  }
  throw failure("internal", `the output of work ${id} ended without a receipt`);
}
