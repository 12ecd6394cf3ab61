import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";

import { checkDigest } from "../shared/errors.js";
import { digestIn, notAHub, refusal } from "../shared/refusal.js";
import { Transfer, type TransferOptions } from "./transfer.js";

/** This many bytes are gathered into one Blob, which the browser may then move out of memory. */
const PART_SIZE = 8 << 20;

/** Downloads from the link of a download ticket, resumes after a lost connection, and verifies the SHA-256. */
export async function download(link: string, options: TransferOptions = {}): Promise<Blob> {
  const transfer = new Transfer(link, options);
  const received = new Received();
  let sent: string | undefined;
  let total: number | undefined;

  await transfer.repeat(async (signal) => {
    if (received.size === total) {
      return;
    }
    const isResumed = received.size > 0;
    const headers = { ...transfer.claim, ...(isResumed && { Range: `bytes=${received.size}-` }) };
    const answer = await transfer.withinRateLimit(() => request(transfer, headers, signal));
    sent ??= digestIn(answer.headers.get("Repr-Digest"));
    if (sent === undefined || answer.status !== (isResumed ? 206 : 200) || answer.body === null) {
      throw notAHub(transfer.origin, answer.status);
    }
    total ??= Number(answer.headers.get("Content-Length")) || undefined;
    const reader = answer.body.getReader();
    for (;;) {
      const { value } = await transfer.fromNetwork(reader.read());
      if (value === undefined) {
        return;
      }
      received.append(value);
      transfer.reach(received.size);
      options.progress?.(received.size, total);
    }
  });

  options.signal?.throwIfAborted();
  checkDigest(received.size, bytesToHex(received.hash.digest()), sent);
  return received.toBlob();
}

async function request(transfer: Transfer, headers: HeadersInit, signal: AbortSignal): Promise<Response> {
  const answer = await transfer.fromNetwork(fetch(transfer.link, { headers, cache: "no-store", signal }));
  if (!answer.ok) {
    throw refusal(transfer.origin, answer, await transfer.fromNetwork(answer.text()));
  }
  return answer;
}

class Received {
  readonly hash = sha256.create();
  size = 0;
  readonly #parts: Blob[] = [];
  readonly #chunks: Uint8Array<ArrayBuffer>[] = [];

  append(chunk: Uint8Array<ArrayBuffer>): void {
    this.hash.update(chunk);
    this.size += chunk.length;
    this.#chunks.push(chunk);
    if (this.size >= (this.#parts.length + 1) * PART_SIZE) {
      this.#parts.push(new Blob(this.#chunks.splice(0)));
    }
  }

  toBlob(): Blob {
    // A guest's file must never run as a page of this origin, which it could if the browser guessed its type.
    return new Blob([...this.#parts, ...this.#chunks], { type: "application/octet-stream" });
  }
}
