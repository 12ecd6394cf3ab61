/** Sends bytes into a sandbox or a bundle as one work, and resumes after a lost connection. */
import * as encode from "./encode.js";
import type { Request } from "./exchange.js";
import { type Hub, idempotent, newToken } from "./hub.js";
import type { Owner } from "./options.js";
import { Retry } from "./retry.js";
import { unlessAborted } from "./shared/backoff.js";
import { checked, decodeReceipt, type Receipt, type ReceiptJson } from "./shared/receipt.js";
import { Interruption, RateLimited, statusOf } from "./shared/refusal.js";
import type { Source } from "./source.js";
import * as work from "./work.js";

export interface Delivery {
  /** Its headers may have the caller's own idempotency key. */
  submission: Request;
  source: Source;
  /** This is called each time that more of the source has been sent. */
  onSent(): void;
  /** This returns what the source has left out, once it has ended. */
  skips?(): object;
}

/** Returns the fields of a request that say where a copy lands, and who owns it. */
export function destination(path: string, owner: Owner | undefined, placement: object = {}): object {
  return {
    kind: "in",
    path: encode.pathJson(path),
    placement: { directory: path.endsWith("/"), owner: owner && encode.owner(owner), ...placement },
  };
}

export async function send(hub: Hub, delivery: Delivery): Promise<Receipt> {
  const { source } = delivery;
  try {
    while (source.size < work.INLINE_SIZE && !source.ended) {
      await unlessAborted(source.read(source.size), hub.signal);
    }
    const receipt = source.size < work.INLINE_SIZE ? await sendInline(hub, delivery) : await sendInSteps(hub, delivery);
    delivery.onSent();
    return receipt;
  } finally {
    source.close();
  }
}

async function sendInline(hub: Hub, delivery: Delivery): Promise<Receipt> {
  const { submission, source } = delivery;
  const content = Buffer.from(await source.read(0)).toString("base64");
  const inline = { content, sha256: source.sha256(), ...delivery.skips?.() };
  return work.run(hub, { ...submission, json: { ...submission.json, inline } });
}

async function sendInSteps(hub: Hub, delivery: Delivery): Promise<Receipt> {
  // This submission changes nothing until it is sealed, so its outcome is never in doubt.
  const { id } = checked(decodeReceipt(await hub.call<ReceiptJson>(idempotent(delivery.submission))));
  const sender = new Sender(hub, id, delivery);
  return work.cancelingOnFailure(hub, id, async () => work.awaitOutcome(hub, await sender.run()));
}

/** Sends and seals the content of a work that has been submitted. */
class Sender {
  readonly #hub: Hub;
  readonly #id: string;
  readonly #route: string;
  readonly #delivery: Delivery;
  readonly #claim = newToken();

  constructor(hub: Hub, id: string, delivery: Delivery) {
    this.#hub = hub;
    this.#id = id;
    this.#route = work.route(id);
    this.#delivery = delivery;
  }

  /** Each round sends what the hub lacks, and then asks the hub how far the upload has come. */
  async run(): Promise<Receipt> {
    const { source, submission } = this.#delivery;
    const retry = new Retry(this.#hub);
    const mayBeRepeat = submission.headers?.["Idempotency-Key"] !== undefined;
    let offset = mayBeRepeat ? undefined : 0;
    let hasSent = false;
    // An earlier call with the same idempotency key may have begun an upload, which only that call can resume.
    let earlierGeneration: string | undefined;
    let furthest = 0;
    let mayBeSealed = false;
    for (;;) {
      try {
        if (offset !== undefined) {
          hasSent = true;
          await this.#sendFrom(offset);
        }
        const position = await this.#position();
        if (position === undefined) {
          return await work.show(this.#hub, this.#id);
        }
        offset = position.offset;
        if (offset > furthest) {
          furthest = offset;
          retry.noteProgress();
        }
        if (!hasSent) {
          earlierGeneration = position.generation;
        }
        if (position.generation === earlierGeneration) {
          offset = 0;
        }
        if (source.ended && offset >= source.size) {
          mayBeSealed = true;
          return await this.#seal(position.generation);
        }
      } catch (error) {
        // The source may itself be a read from a hub. Its interruption is not one of this upload.
        if (!(error instanceof Interruption) || source.hasFailed) {
          throw error;
        }
        offset = undefined;
        await retry.pause(error).catch((last: unknown) => {
          throw last instanceof Interruption && mayBeSealed ? work.outcomeUnknown(this.#id, last) : last;
        });
      }
    }
  }

  async #sendFrom(offset: number): Promise<void> {
    using answer = await this.#hub.open({
      method: offset > 0 ? "PATCH" : "PUT",
      route: `${this.#route}/content`,
      headers: { "Sluice-Claim": this.#claim, "Upload-Offset": String(offset), "Upload-Complete": "?0" },
      body: () => this.#chunksFrom(offset),
    });
    await answer.text();
  }

  async *#chunksFrom(start: number): AsyncGenerator<Uint8Array> {
    const { source } = this.#delivery;
    let offset = start;
    for (let chunk = await source.read(offset); chunk.length > 0; chunk = await source.read(offset)) {
      yield chunk;
      offset += chunk.length;
      this.#delivery.onSent();
    }
  }

  /** Returns the upload's generation and its offset on the hub, or nothing if the work needs no more bytes. */
  async #position(): Promise<{ generation: string; offset: number } | undefined> {
    try {
      using answer = await this.#hub.open({ method: "HEAD", route: `${this.#route}/content` });
      const { headers } = answer;
      if (headers.get("Upload-Complete") !== "?0") {
        return undefined;
      }
      return { generation: headers.get("Sluice-Generation") ?? "", offset: Number(headers.get("Upload-Offset")) };
    } catch (error) {
      if (error instanceof RateLimited) {
        throw error;
      }
      // The answer to a HEAD has no body, so only the receipt can say whether the work has failed.
      if (statusOf(error) && decodeReceipt(await this.#hub.callOnce<ReceiptJson>({ route: this.#route })).ended) {
        return undefined;
      }
      throw error;
    }
  }

  async #seal(generation: string): Promise<Receipt> {
    const { source } = this.#delivery;
    const json = { generation, size: source.size, sha256: source.sha256(), ...this.#delivery.skips?.() };
    return decodeReceipt(await this.#hub.callOnce<ReceiptJson>({ method: "POST", route: `${this.#route}/seal`, json }));
  }
}
