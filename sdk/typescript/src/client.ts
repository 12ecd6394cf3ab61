import * as activity from "./activity.js";
import * as bundles from "./bundle.js";
import { type ClientOptions, loadConfig } from "./config.js";
import { Connection } from "./connection.js";
import { SOURCE_OPTIONS } from "./copy/download.js";
import * as decode from "./decode.js";
import * as encode from "./encode.js";
import { beginCall, Hub } from "./hub.js";
import * as keys from "./keys.js";
import type { Bundle, SandboxSummary } from "./models.js";
import type * as opt from "./options.js";
import { copyBetween, PLACE_OPTIONS, placeInAll } from "./place.js";
import { Process, type WaitOptions } from "./process.js";
import * as providers from "./providers.js";
import { Sandbox } from "./sandbox.js";
import { failure } from "./shared/errors.js";
import { type CallOptions, checkOptions } from "./shared/options.js";
import type { Receipt } from "./shared/receipt.js";
import * as work from "./work.js";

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

  /**
   * Exchanges the OIDC token of a CI job or a pod for a short-lived key, whose `secret` makes a client.
   *
   * The hub is found as it is for a client. No key is needed, and none is sent.
   */
  static login(token: string, options: keys.LoginOptions = {}): Promise<keys.NewKey> {
    return keys.login(token, options);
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
    yield* beginCall(this.#connection, options).items("/v1/bundles", {}, decode.bundle);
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

  /** Yields the works that the key may see, newest first. These receipts count their skips, but do not list them. */
  async *works(filter: activity.WorkFilter = {}): AsyncGenerator<Receipt, void> {
    yield* activity.works(beginCall(this.#connection, filter, ...activity.WORK_FILTERS), filter);
  }

  /** Yields audit records, newest first. The key needs "observe" or "admin". */
  async *audit(filter: activity.AuditFilter = {}): AsyncGenerator<activity.AuditRecord, void> {
    yield* activity.audit(beginCall(this.#connection, filter, ...activity.AUDIT_FILTERS), filter);
  }

  /** Yields the calls and bytes of each key, sandbox or host. The key needs "observe" or "admin". */
  async *usage(by: activity.UsageGroup, filter: activity.UsageFilter = {}): AsyncGenerator<activity.Usage, void> {
    yield* activity.usage(beginCall(this.#connection, filter, ...activity.USAGE_FILTERS), by, filter);
  }

  /** Describes the client's own key. */
  async whoami(options: CallOptions = {}): Promise<keys.Key> {
    return keys.whoami(beginCall(this.#connection, options));
  }

  /** Makes a key. Its `secret` is given only now. */
  async createKey(allow: readonly keys.Permission[], options: keys.KeyOptions = {}): Promise<keys.NewKey> {
    return keys.create(beginCall(this.#connection, options, ...keys.KEY_OPTIONS), allow, options);
  }

  /** Yields the hub's keys. An admin that is limited to some sandboxes sees itself and the keys made from it. */
  async *keys(options: CallOptions = {}): AsyncGenerator<keys.Key, void> {
    yield* keys.list(beginCall(this.#connection, options));
  }

  /** Gives a key a new `secret`. The key keeps its id, work, bundles, tickets and idempotency keys. */
  async rotateKey(id: string, options: keys.RotateKeyOptions = {}): Promise<keys.NewKey> {
    return keys.rotate(beginCall(this.#connection, options, "graceMs"), id, options);
  }

  /** Ends a key, together with its tickets, transfers and commands. */
  async revokeKey(id: string, options: keys.RevokeKeyOptions = {}): Promise<keys.Key> {
    return keys.revoke(beginCall(this.#connection, options, "cascade"), id, options);
  }

  /** Yields the enrolled hosts. The key needs "observe" or "admin". */
  async *providers(filter: providers.ProviderFilter = {}): AsyncGenerator<providers.Provider, void> {
    yield* providers.list(beginCall(this.#connection, filter, ...providers.PROVIDER_FILTERS), filter);
  }

  /** Describes one enrolled host. */
  async provider(name: string, options: CallOptions = {}): Promise<providers.Provider> {
    return providers.show(beginCall(this.#connection, options), name);
  }

  /** Gives a host no new changes or commands. Its sandboxes can still be read. */
  async cordonProvider(name: string, options: CallOptions = {}): Promise<providers.Provider> {
    return providers.change(beginCall(this.#connection, options), name, "cordon");
  }

  /** Gives a cordoned host changes and commands again. */
  async uncordonProvider(name: string, options: CallOptions = {}): Promise<providers.Provider> {
    return providers.change(beginCall(this.#connection, options), name, "uncordon");
  }

  /** Gives a host no new work. This does not wait: the host is drained once its `queueDepth` is 0. */
  async drainProvider(name: string, options: CallOptions = {}): Promise<providers.Provider> {
    return providers.change(beginCall(this.#connection, options), name, "drain");
  }

  /** Gives a drained host work again. */
  async undrainProvider(name: string, options: CallOptions = {}): Promise<providers.Provider> {
    return providers.change(beginCall(this.#connection, options), name, "undrain");
  }

  /** Lets a host connect that has been held since the hub was restored from a backup. */
  async admitProvider(name: string, options: CallOptions = {}): Promise<providers.Provider> {
    return providers.change(beginCall(this.#connection, options), name, "admit");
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
