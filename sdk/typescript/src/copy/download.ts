/** Copies a file or a directory out of a sandbox as one work, and resumes after a cut. */
import { createHash } from "node:crypto";
import { posix, sep } from "node:path";

import { waitText } from "../connection.js";
import * as encode from "../encode.js";
import type { Exchange, Request } from "../exchange.js";
import { type Hub, idempotent, Retry } from "../hub.js";
import type { DownloadOptions } from "../options.js";
import { checkDigest, hasCode } from "../shared/errors.js";
import type { Progress } from "../shared/options.js";
import { checked, decodeReceipt, decodeTime, type Receipt, type ReceiptJson } from "../shared/receipt.js";
import { Interruption, statusOf } from "../shared/refusal.js";
import * as work from "../work.js";
import { checkLimit, MAX_LISTED_SKIPS, Tally } from "./limits.js";
import { Staging } from "./staging.js";

/** A host starts over if a file shrinks while it is read, but only a few times. */
const MAX_RESTARTS = 20;

interface Shape {
  format?: string;
  mode?: number;
  mtime?: string;
  size?: number;
}

export async function download(
  hub: Hub,
  sandbox: string,
  path: string,
  local: string,
  options: DownloadOptions,
): Promise<Receipt> {
  const { limits } = hub.connection.config;
  const request = {
    kind: "out",
    path: encode.pathJson(path),
    follow_links: options.followLinks,
    selection: {
      include: encode.patterns(options.include),
      exclude: encode.patterns(options.exclude),
      allow_empty: options.allowEmpty,
      strict: options.strict,
      directory: path.endsWith("/"),
      measure: options.progress !== undefined,
    },
  };
  await using staging = await Staging.create(local, limits);
  const receiver = new Receiver(hub, staging, path, options.progress);
  const receipt = await receiver.receive(work.submission(hub, sandbox, request));
  const { format, mode, mtime } = receiver.shape;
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
  const tally = new Tally(limits, options.strict);
  await staging.publishTree(mode, tally, hub.signal);
  return {
    ...receipt,
    files: tally.files,
    bytes: tally.bytes,
    skipped: [...receipt.skipped, ...tally.skipped].slice(0, MAX_LISTED_SKIPS),
    skippedTotal: receipt.skippedTotal + tally.skippedTotal,
  };
}

/** Receives the output of one work into a Staging. */
class Receiver {
  shape: Shape = {};
  readonly #hub: Hub;
  readonly #staging: Staging;
  readonly #path: string;
  readonly #progress: Progress | undefined;
  #generation: string | undefined;
  #hash = createHash("sha256");
  #size = 0;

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
      checkDigest(this.#size, this.#hash.digest("hex"), receipt.sha256);
      // A tar is larger than the files in it by its headers, and smaller by its hard links.
      const total = Math.max(this.#size, this.shape.size ?? 0);
      this.#progress?.(total, total);
      return receipt;
    } finally {
      if (!answer.output) {
        await work.cleanUp(hub, content);
      }
    }
  }

  async #fetch(route: string): Promise<void> {
    const retry = new Retry(this.#hub);
    const wait = waitText(this.#hub.connection.longPollMs);
    let restarts = 0;
    for (;;) {
      try {
        using answer = await this.#hub.open({
          route,
          query: { offset: this.#size, generation: this.#generation, wait },
        });
        // With this status, the host has sent nothing yet.
        if (answer.status !== 204) {
          await this.#readBody(answer, retry);
          return;
        }
      } catch (error) {
        // Without a receipt, "busy" means that the hub is short of something for now.
        if (error instanceof Interruption || (hasCode(error, "busy") && !error.receipt)) {
          await retry.pause(error);
        } else if (statusOf(error) !== 412) {
          throw error;
        } else if (restarts === MAX_RESTARTS) {
          throw new Interruption(this.#hub.url, "the download had to start over too often", { cause: error });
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
    this.#progress?.(this.#size, this.shape.size && Math.max(this.shape.size, this.#size));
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
