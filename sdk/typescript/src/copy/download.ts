/** Copies a file or a directory out of a sandbox as one work, and resumes after a lost connection. */
import { createHash } from "node:crypto";
import { posix, sep } from "node:path";

import * as encode from "../encode.js";
import type { Exchange, Request } from "../exchange.js";
import { type Hub, idempotent } from "../hub.js";
import type { Bundle } from "../models.js";
import type { DownloadOptions, SourceOptions } from "../options.js";
import { Retry } from "../retry.js";
import { checkDigest, hasCode } from "../shared/errors.js";
import type { Progress } from "../shared/options.js";
import { checked, decodeReceipt, decodeTime, type Receipt, type ReceiptJson } from "../shared/receipt.js";
import { Interruption, statusOf, unreachable } from "../shared/refusal.js";
import * as work from "../work.js";
import { checkLimit, joinSkips, Tally } from "./limits.js";
import { Staging } from "./staging.js";

/** A host starts over if a file shrinks while it is read, but only a few times. */
const MAX_RESTARTS = 20;

interface Shape {
  format?: string;
  zstd?: boolean;
  mode?: number;
  mtime?: string;
  size?: number;
}

export const SOURCE_OPTIONS = ["followLinks", "include", "exclude", "gitignore", "allowEmpty", "strict"] as const;

/** Returns the request for a copy out of a sandbox. `sending` says how the host is to send the bytes. */
export function requestOut(
  path: string,
  options: SourceOptions,
  sending: { compress?: "auto"; measure?: boolean },
): object {
  return {
    kind: "out",
    path: encode.pathJson(path),
    follow_links: options.followLinks,
    selection: {
      include: encode.patterns(options.include),
      exclude: encode.patterns(options.exclude),
      gitignore: options.gitignore,
      allow_empty: options.allowEmpty,
      strict: options.strict,
      directory: path.endsWith("/"),
      ...sending,
    },
  };
}

export async function download(
  hub: Hub,
  sandbox: string,
  path: string,
  local: string,
  options: DownloadOptions,
): Promise<Receipt> {
  const request = requestOut(path, options, { measure: options.progress !== undefined });
  await using staging = await Staging.create(local, hub.connection.config.limits);
  const receiver = new Receiver(hub, staging, path, options.progress);
  const receipt = await receiver.receive(work.submission(hub, sandbox, request));
  return await publish(hub, staging, { shape: receiver.shape, receipt, path, local, strict: options.strict });
}

/** Moves a verified copy of `path` into place, and returns its receipt with what the local side has skipped. */
export async function publish(
  hub: Hub,
  staging: Staging,
  copy: { shape: Shape; receipt: Receipt; path: string; local: string; strict: boolean | undefined },
): Promise<Receipt> {
  const { receipt, path, local } = copy;
  const { format, mode, mtime } = copy.shape;
  hub.signal?.throwIfAborted();
  if (format === "file") {
    const intoDirectory = local.endsWith("/") || local.endsWith(sep);
    await staging.publishFile({
      name: posix.basename(path),
      mode: mode ?? 0o644,
      mtime: decodeTime(mtime),
      intoDirectory,
    });
    return receipt;
  }
  const tally = new Tally(hub.connection.config.limits, copy.strict);
  await staging.publishTree(mode, tally, hub.signal);
  return { ...receipt, files: tally.files, bytes: tally.bytes, ...joinSkips(receipt, tally) };
}

/** Receives the output of one work, or a bundle, into a Staging. */
export class Receiver {
  shape: Shape = {};
  readonly #hub: Hub;
  readonly #staging: Staging;
  readonly #path: string;
  readonly #progress: Progress | undefined;
  #generation: string | undefined;
  #hash = createHash("sha256");
  #size = 0;
  #exactSize: number | undefined;

  constructor(hub: Hub, staging: Staging, path: string, progress: Progress | undefined) {
    this.#hub = hub;
    this.#staging = staging;
    this.#path = path;
    this.#progress = progress;
  }

  /** Submits the work, and returns its receipt once all of its output is there and verified. */
  async receive(submission: Request): Promise<Receipt> {
    const hub = this.#hub;
    const answer = await hub.call<ReceiptJson & { output?: { shape: Shape; content?: string } }>(
      idempotent(submission),
    );
    const submitted = checked(decodeReceipt(answer));
    const content = `${work.route(submitted.id)}/content`;
    try {
      const receipt = await work.cancelingOnFailure(hub, submitted.id, async () => {
        if (answer.output) {
          this.shape = answer.output.shape;
          await this.#append(Buffer.from(answer.output.content ?? "", "base64"));
        } else {
          await this.#fetch(content);
        }
        return work.wait(hub, submitted);
      });
      this.#verify(receipt.sha256);
      return receipt;
    } finally {
      if (!answer.output) {
        await work.release(hub, submitted.id);
      }
    }
  }

  /** Returns once all bytes of a bundle are there and verified. They stay on the hub, unlike a work's output. */
  async receiveBundle(bundle: Bundle): Promise<void> {
    this.#exactSize = bundle.size;
    await this.#fetch(`${work.route(bundle.id)}/content`);
    this.#verify(bundle.sha256);
  }

  #verify(sha256: string | undefined): void {
    checkDigest(this.#size, this.#hash.digest("hex"), sha256);
    // A tar is larger than the files in it by its headers, and smaller by its hard links.
    const total = Math.max(this.#size, this.#expectedSize ?? 0);
    this.#progress?.(total, total);
  }

  get #expectedSize(): number | undefined {
    return this.#exactSize ?? this.shape.size;
  }

  async #fetch(route: string): Promise<void> {
    const retry = new Retry(this.#hub);
    let restarts = 0;
    for (;;) {
      const wait = retry.pollWait(this.#hub.connection.longPollMs);
      try {
        using answer = await this.#hub.open({
          route,
          query: { offset: this.#size, generation: this.#generation, wait },
        });
        if (answer.status === 204) {
          // The host has sent nothing yet.
          retry.noteProgress();
          continue;
        }
        retry.noteAnswer();
        await this.#readBody(answer, retry);
        return;
      } catch (error) {
        // Without a receipt, "busy" means that the hub is short of something for now.
        if (error instanceof Interruption || (hasCode(error, "busy") && !error.receipt)) {
          await retry.pause(error);
        } else if (statusOf(error) !== 412) {
          throw error;
        } else if (restarts === MAX_RESTARTS) {
          throw unreachable(this.#hub.url, "the download had to start over too often", { cause: error });
        } else {
          restarts += 1;
          await this.#startOver();
        }
      }
    }
  }

  async #readBody(answer: Exchange, retry: Retry): Promise<void> {
    this.shape = answer.parse(answer.headers.get("Sluice-Shape") ?? "");
    this.#generation = answer.headers.get("Sluice-Generation") ?? undefined;
    this.#checkSize(this.shape.size ?? 0);
    for await (const chunk of answer.chunks()) {
      retry.noteProgress();
      await this.#append(chunk);
    }
  }

  async #append(data: Buffer): Promise<void> {
    this.#size += data.length;
    // The files in a tar are counted when it is unpacked. Until then, the floor of free space bounds it.
    if (this.shape.format === "file") {
      this.#checkSize(this.#size);
    }
    this.#hash.update(data);
    await this.#staging.append(data);
    this.#progress?.(this.#size, this.#expectedSize && Math.max(this.#expectedSize, this.#size));
  }

  #checkSize(size: number): void {
    checkLimit(this.#hub.connection.config.limits, "max_bytes", size, this.#path);
  }

  async #startOver(): Promise<void> {
    this.#generation = undefined;
    this.#hash = createHash("sha256");
    this.#size = 0;
    await this.#staging.startOver();
  }
}
