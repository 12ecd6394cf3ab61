/** Runs a model's commands in the background, so that it can come back to one that takes long. */
import { StringDecoder } from "node:string_decoder";

import type { ExecCommandArgs, SandboxExecResult, WriteStdinArgs } from "@openai/agents-core/sandbox";
import { elapsedSeconds, truncateOutput } from "@openai/agents-core/sandbox/internal";

import type { Process } from "../process.js";
import type { Sandbox } from "../sandbox.js";
import { hasCode } from "../shared/errors.js";
import type { Exit } from "../shared/receipt.js";

const DEFAULT_EXEC_YIELD_MS = 10_000;
const DEFAULT_STDIN_YIELD_MS = 250;
const DEFAULT_OUTPUT_TOKENS = 10_000;
/** A command that does not read its input must not hold the model up for good. */
const INPUT_TIMEOUT_MS = 30_000;
const TERMINAL = { rows: 24, columns: 80 };
const CTRL_C = "\u0003";

interface Running {
  process: Process;
  hasTerminal: boolean;
  /** How much of the output the model has been given. */
  offset: number;
  decoders: { stdout: StringDecoder; stderr: StringDecoder };
}

export class Shell {
  readonly #sandbox: Sandbox;
  readonly #running = new Map<number, Running>();
  #lastId = 0;

  constructor(sandbox: Sandbox) {
    this.#sandbox = sandbox;
  }

  async start(
    args: ExecCommandArgs,
    workdir: string,
    env: Record<string, string> | undefined,
  ): Promise<SandboxExecResult> {
    const { cmd, shell = "sh", login = true, tty = false } = args;
    const began = Date.now();
    const options = { workdir, env, user: args.runAs, interactive: true, terminal: tty ? TERMINAL : undefined };
    const process = await this.#sandbox.start([shell, login ? "-lc" : "-c", cmd], options);
    const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
    const running = { process, hasTerminal: tty, offset: 0, decoders };
    this.#lastId += 1;
    this.#running.set(this.#lastId, running);
    const yieldTimeMs = args.yieldTimeMs ?? DEFAULT_EXEC_YIELD_MS;
    return this.#report(
      running,
      { sessionId: this.#lastId, yieldTimeMs, maxOutputTokens: args.maxOutputTokens },
      began,
    );
  }

  async write(args: WriteStdinArgs): Promise<SandboxExecResult> {
    const began = Date.now();
    const running = this.#running.get(args.sessionId);
    if (running === undefined) {
      const output = `There is no running command with the session ID ${args.sessionId}.`;
      return { output, stdout: "", stderr: output, wallTimeSeconds: 0, exitCode: 1 };
    }
    await sendKeys(running, args.chars ?? "");
    return this.#report(running, args, began);
  }

  /** Waits a while for the command to end, and returns the output that is new. */
  async #report(running: Running, args: WriteStdinArgs, began: number): Promise<SandboxExecResult> {
    const exit = await exitWithin(running.process, args.yieldTimeMs ?? DEFAULT_STDIN_YIELD_MS);
    const streams = { stdout: "", stderr: "" };
    let combined = "";
    for await (const piece of running.process.output({ offset: running.offset, follow: false })) {
      if (piece.type === "gap") {
        running.offset += piece.bytes ?? 0;
        combined +=
          piece.bytes === undefined
            ? "[All further output is lost.]\n"
            : `[${piece.bytes} bytes of output were dropped.]\n`;
      } else {
        const text = running.decoders[piece.type].write(piece.data);
        running.offset = piece.offset;
        streams[piece.type] += text;
        combined += text;
      }
    }
    if (exit) {
      this.#running.delete(args.sessionId);
      combined += exit.cause && exit.message ? `\n[${exit.message}]` : "";
    }
    const { text, originalTokenCount } = truncateOutput(combined, args.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS);
    const standing = exit ? { exitCode: exit.code } : { sessionId: args.sessionId };
    return { output: text, ...streams, wallTimeSeconds: elapsedSeconds(began), originalTokenCount, ...standing };
  }

  /** Ends the commands that are still running. */
  async stop(): Promise<void> {
    const stopping = [...this.#running].map(async ([id, { process }]) => {
      await process.cancel();
      this.#running.delete(id);
    });
    await Promise.all(stopping);
  }
}

async function sendKeys({ process, hasTerminal }: Running, keys: string): Promise<void> {
  try {
    await process.write(hasTerminal ? keys : keys.replaceAll(CTRL_C, ""), {
      signal: AbortSignal.timeout(INPUT_TIMEOUT_MS),
    });
    // Only a terminal turns this key into a signal by itself.
    if (!hasTerminal && keys.includes(CTRL_C)) {
      await process.signal("SIGINT");
    }
  } catch (error) {
    // If the command has ended meanwhile, the report tells the model so.
    if (!hasCode(error, "not_running")) {
      throw error;
    }
  }
}

async function exitWithin(process: Process, timeoutMs: number): Promise<Exit | undefined> {
  try {
    return await process.wait({ timeoutMs });
  } catch (error) {
    if (hasCode(error, "timeout") && !error.receipt) {
      return undefined;
    }
    throw error;
  }
}
