import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";

import { failure, hasCode, invalid, messageOf } from "../shared/errors.js";
import { checked, decodeReceipt, type Receipt, type ReceiptJson } from "../shared/receipt.js";
import { Interruption, notAHub, parseObject, RateLimited, refusal } from "../shared/refusal.js";
import { Transfer, type TransferOptions } from "./transfer.js";

const HASH_PIECE_SIZE = 1 << 20;

/**
 * Uploads a Blob or a File to the link of an upload ticket, and resumes after a lost connection.
 *
 * The data is read once for its SHA-256 before it is sent. It appears in the sandbox whole and verified, or not at all.
 */
export async function upload(link: string, data: Blob, options: TransferOptions = {}): Promise<Receipt> {
  const transfer = new Transfer(link, options);
  if (!(data instanceof Blob)) {
    throw invalid("the data is not a Blob or a File", "Wrap it with new Blob([data]).");
  }
  const sender = new Sender(transfer, data, await digestOf(data, options.signal), options);
  try {
    return await transfer.repeat((signal) => sender.attempt(signal));
  } catch (cause) {
    if (!(sender.mayHaveLanded && (hasCode(cause, "hub_unreachable") || cause instanceof RateLimited))) {
      throw cause;
    }
    throw failure("outcome_unknown", `all bytes were sent, but no receipt came: ${cause.message}`, {
      remedy: "The receipt of the ticket's work tells whether the upload took effect.",
      cause,
    });
  }
}

/** The browser's own SHA-256 would need all of the data in memory at once. */
async function digestOf(data: Blob, signal: AbortSignal | undefined): Promise<Uint8Array> {
  const hash = sha256.create();
  for (let offset = 0; offset < data.size; offset += HASH_PIECE_SIZE) {
    signal?.throwIfAborted();
    const piece = await data
      .slice(offset, offset + HASH_PIECE_SIZE)
      .arrayBuffer()
      .catch((cause: unknown) => {
        const remedy = "The file may have changed since it was chosen. Choose it again.";
        throw failure("source_changed", `the data cannot be read: ${messageOf(cause)}`, { remedy, cause });
      });
    hash.update(new Uint8Array(piece));
  }
  return hash.digest();
}

class Sender {
  mayHaveLanded = false;
  readonly #transfer: Transfer;
  readonly #data: Blob;
  readonly #digest: Uint8Array;
  readonly #options: TransferOptions;
  #hasBegun = false;

  constructor(transfer: Transfer, data: Blob, digest: Uint8Array, options: TransferOptions) {
    this.#transfer = transfer;
    this.#data = data;
    this.#digest = digest;
    this.#options = options;
  }

  async attempt(signal: AbortSignal): Promise<Receipt> {
    const offset = this.#hasBegun ? await this.#transfer.withinRateLimit(() => this.#offsetOnHub(signal)) : 0;
    this.#hasBegun = true;
    this.#transfer.reach(offset);
    const mayHaveLandedBefore = this.mayHaveLanded;
    const receipt = await this.#transfer.withinRateLimit(async () => {
      const request = await this.#transfer.fromNetwork(this.#sendFrom(offset, signal));
      // The bytes of a refused request have been sent, but have not landed.
      if (request.status === 429) {
        this.mayHaveLanded = mayHaveLandedBefore;
      }
      return this.#receiptIn(request);
    });
    // A proxy may have dropped the digest's header, and the hub has then checked nothing.
    if (receipt.sha256 !== bytesToHex(this.#digest)) {
      const message = `the bytes that landed do not have the SHA-256 ${bytesToHex(this.#digest)}`;
      throw failure("digest_mismatch", message, {
        remedy: "Upload it again, and check that proxies pass Repr-Digest on.",
      });
    }
    this.#options.progress?.(this.#data.size, this.#data.size);
    return receipt;
  }

  async #offsetOnHub(signal: AbortSignal): Promise<number> {
    const { link, claim, origin } = this.#transfer;
    const answer = await this.#transfer.fromNetwork(
      fetch(link, { method: "HEAD", headers: claim, cache: "no-store", signal }),
    );
    const error = answer.ok ? undefined : refusal(origin, answer, "");
    if (error instanceof Interruption) {
      throw error;
    }
    // The answer to a HEAD has no body. If the hub refuses it, the refusal of the next request gives the reason.
    return answer.headers.get("Upload-Complete") === "?1"
      ? this.#data.size
      : Number(answer.headers.get("Upload-Offset"));
  }

  /** This uses XMLHttpRequest, because fetch does not report the progress of an upload. */
  #sendFrom(offset: number, signal: AbortSignal): Promise<XMLHttpRequest> {
    const { size } = this.#data;
    const headers = {
      ...this.#transfer.claim,
      "Upload-Offset": String(offset),
      "Upload-Length": String(size),
      "Repr-Digest": `sha-256=:${btoa(String.fromCharCode(...this.#digest))}:`,
    };
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = new XMLHttpRequest();
      request.open(offset > 0 ? "PATCH" : "PUT", this.#transfer.link);
      for (const [name, value] of Object.entries(headers)) {
        request.setRequestHeader(name, value);
      }
      request.upload.onprogress = ({ loaded }) => {
        this.#transfer.keepAlive();
        this.#transfer.reach(offset + loaded);
        this.mayHaveLanded ||= offset + loaded === size;
        this.#options.progress?.(offset + loaded, size);
      };
      request.onloadend = () => {
        if (request.status === 0) {
          reject(new Error("no answer came"));
        } else {
          resolve(request);
        }
      };
      signal.addEventListener("abort", () => {
        request.abort();
      });
      request.send(this.#data.slice(offset));
    });
  }

  #receiptIn(request: XMLHttpRequest): Receipt {
    const { origin } = this.#transfer;
    const { status, responseText } = request;
    if (status >= 300) {
      throw refusal(origin, { status, headers: { get: (name) => request.getResponseHeader(name) } }, responseText);
    }
    const json = parseObject(responseText);
    if (json === undefined || !("skipped" in json)) {
      throw notAHub(origin, status);
    }
    return checked(decodeReceipt(json as ReceiptJson));
  }
}
