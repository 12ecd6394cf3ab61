import * as bundles from "./bundle.js";
import { type ClientOptions, loadConfig } from "./config.js";
import { Connection } from "./connection.js";
import { SOURCE_OPTIONS } from "./copy/download.js";
import * as decode from "./decode.js";
import * as encode from "./encode.js";
import { beginCall, Hub, idempotent } from "./hub.js";
import type { Bundle, Key, NewKey, SandboxSummary } from "./models.js";
import type * as opt from "./options.js";
import { copyBetween, PLACE_OPTIONS, placeInAll } from "./place.js";
import { Process, type WaitOptions } from "./process.js";
import { Sandbox } from "./sandbox.js";
import { failure, invalid } from "./shared/errors.js";
import { type CallOptions, checkOptions } from "./shared/options.js";
import type { Receipt } from "./shared/receipt.js";
import * as work from "./work.js";

export type Permission = "read" | "write" | "exec" | "admin";

export interface KeyOptions extends CallOptions {
  /** A glob of the sandboxes to which the key is limited. */
  sandbox?: string;
  name?: string;
  ttlMs?: number;
}

/**
 * A connection to one hub under one key. It finds both as the sluice command does, unless the options name them.
 *
 * An idle client does not keep Node running, so a short program need not close it.
 */
export class Client implements AsyncDisposable {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    checkOptions(options, ["url", "key", "caFile", "configFile"]);
    this.#connection = new Connection(loadConfig(options));
  }

  /** Returns the sandbox NAME, NAME@POOL or NAME@PROVIDER, without contacting the hub. */
  sandbox(name: string): Sandbox {
    return new Sandbox(this.#connection, name);
  }

  /** Returns the handle of a background command that this key has started, without contacting the hub. */
  process(id: string): Process {
    return new Process(this.#connection, id);
  }

  /**
   * Yields the sandboxes that the key may use, on the hosts that are online.
   *
   * If a host fails to list its own, the others still come, and then an error with the code "partial".
   */
  async *sandboxes(options: CallOptions = {}): AsyncGenerator<SandboxSummary, void> {
    const hub = beginCall(this.#connection, options);
    const warnings = [];
    for await (const page of hub.pages<SandboxSummary>({ route: "/v1/sandboxes", query: { limit: 500 } })) {
      warnings.push(...(page.warnings ?? []));
      yield* page.items.map(decode.sandboxSummary);
    }
    if (warnings.length > 0) {
      throw failure("partial", warnings.join("; "));
    }
  }

  /** Uploads one local file, or the contents of a local directory, as a bundle. The receipt's `id` is the bundle's. */
  async createBundle(local: string, options: opt.LocalBundleOptions = {}): Promise<Receipt> {
    const names = [...bundles.BUNDLE_OPTIONS, "include", "exclude", "strict", "progress"] as const;
    return bundles.createFromDisk(beginCall(this.#connection, options, ...names), local, options);
  }

  /**
   * Does `Sandbox.placeBundle` for each destination.
   *
   * Up to 16 copies run at once, and one failure does not stop the others. The receipts are in the order of the
   * destinations. If any has failed, the call ends with a PlacementError that has all the receipts.
   */
  async placeBundle(
    bundle: string,
    destinations: readonly opt.Remote[],
    options: opt.PlaceOptions = {},
  ): Promise<Receipt[]> {
    return placeInAll(beginCall(this.#connection, options, ...PLACE_OPTIONS), bundle, destinations, options);
  }

  /**
   * Copies a bundle to the local disk, with the rules and the checks of `Sandbox.download`.
   *
   * The receipt's `sha256` and `progress` are about the bytes that the hub keeps, which may be compressed.
   */
  async fetchBundle(bundle: string, local: string, options: opt.FetchBundleOptions = {}): Promise<Receipt> {
    return bundles.fetch(beginCall(this.#connection, options, "strict", "progress"), bundle, local, options);
  }

  /** Describes the bundle that has this id or name. */
  async bundle(bundle: string, options: CallOptions = {}): Promise<Bundle> {
    return bundles.show(beginCall(this.#connection, options), bundle);
  }

  /** Yields the bundles that the key may see, newest first. */
  async *bundles(options: CallOptions = {}): AsyncGenerator<Bundle, void> {
    const hub = beginCall(this.#connection, options);
    for await (const page of hub.pages<decode.BundleJson>({ route: "/v1/bundles", query: { limit: 500 } })) {
      yield* page.items.map(decode.bundle);
    }
  }

  /** Removes a bundle, and returns what it was. Copies of it that are under way still take effect. */
  async removeBundle(bundle: string, options: CallOptions = {}): Promise<Bundle> {
    return bundles.remove(beginCall(this.#connection, options), bundle);
  }

  /**
   * Copies one file, or the contents of a directory, from one sandbox to another.
   *
   * The bytes go through the hub, and not through this process. The source is read as by `Sandbox.download`, and the
   * destination is written as by `Sandbox.upload`. The receipt is the destination's, with the skips of both sides.
   */
  async copyBetween(
    source: opt.Remote,
    destination: opt.Remote,
    options: opt.CopyBetweenOptions = {},
  ): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, ...SOURCE_OPTIONS, "replace", "owner");
    return copyBetween(hub, encode.remote(source), encode.remote(destination), options);
  }

  /** Returns how a work stands now. A work that has failed is not an error of this call. */
  async receipt(id: string, options: CallOptions = {}): Promise<Receipt> {
    return work.show(beginCall(this.#connection, options), id);
  }

  /** Waits until a work, such as that of a ticket, has ended. It throws the work's failure, if there is one. */
  async wait(id: string, options: WaitOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, "timeoutMs");
    return work.wait(hub, await work.show(hub, id), options.timeoutMs);
  }

  /** Cancels a work, or withdraws a ticket. The receipt says whether that came in time. */
  async cancel(id: string, options: CallOptions = {}): Promise<Receipt> {
    return work.cancel(beginCall(this.#connection, options), id);
  }

  /** Describes the client's own key. */
  async whoami(options: CallOptions = {}): Promise<Key> {
    return decode.key(await beginCall(this.#connection, options).call({ route: "/v1/whoami" }));
  }

  /** Makes a key. Its `secret` is given only now. */
  async createKey(allow: readonly Permission[], options: KeyOptions = {}): Promise<NewKey> {
    const hub = beginCall(this.#connection, options, "sandbox", "name", "ttlMs");
    if (options.sandbox === "") {
      throw invalid("the glob of sandboxes is empty", "Leave it out for a key to every sandbox.");
    }
    const json = { allow, sandbox: options.sandbox, name: options.name, ttl: encode.durationText(options.ttlMs) };
    const made = await hub.call<decode.KeyJson & { key: string }>(
      idempotent({ method: "POST", route: "/v1/keys", json }),
    );
    return { ...decode.key(made), secret: made.key };
  }

  /** Yields the hub's keys. */
  async *keys(options: CallOptions = {}): AsyncGenerator<Key, void> {
    const hub = beginCall(this.#connection, options);
    for await (const page of hub.pages<decode.KeyJson>({ route: "/v1/keys", query: { limit: 500 } })) {
      yield* page.items.map(decode.key);
    }
  }

  /** Ends a key, together with its tickets, transfers and commands. */
  async revokeKey(id: string, options: CallOptions = {}): Promise<Key> {
    const hub = beginCall(this.#connection, options);
    return decode.key(await hub.call({ method: "DELETE", route: encode.recordRoute("keys", id) }));
  }

  /** Cancels the copies and the foreground commands that are still under way, and closes the connections. */
  async close(): Promise<void> {
    const hub = new Hub(this.#connection);
    await Promise.all([...this.#connection.openWorks].map((id) => work.abandon(hub, id)));
    const temporary = [...this.#connection.temporaryBundles];
    await Promise.all(temporary.map((id) => work.release(hub, id)));
    await this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
