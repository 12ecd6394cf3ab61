/** Creates, describes, removes and fetches bundles. place.ts copies them into sandboxes. */
import { createHash } from "node:crypto";

import { publish, Receiver, requestOut } from "./copy/download.js";
import { Staging } from "./copy/staging.js";
import { localDelivery, openLocal } from "./copy/upload.js";
import * as decode from "./decode.js";
import * as encode from "./encode.js";
import type { Hub } from "./hub.js";
import type { Bundle } from "./models.js";
import type { BundleOptions, FetchBundleOptions, LocalBundleOptions, SandboxBundleOptions } from "./options.js";
import { send } from "./send.js";
import { hasCode } from "./shared/errors.js";
import type { Receipt } from "./shared/receipt.js";
import * as work from "./work.js";

export const BUNDLE_OPTIONS = ["name", "ttlMs", "idempotencyKey"] as const;

/** Returns the field `bundle` of a submission, which says how the hub keeps a new bundle. */
function settings({ name, ttlMs }: BundleOptions): object {
  return { name: name === undefined ? undefined : encode.bundleName(name), ttl: encode.durationText(ttlMs) };
}

export async function createFromDisk(hub: Hub, local: string, options: LocalBundleOptions): Promise<Receipt> {
  const bundle = settings(options);
  const headers = encode.idempotencyHeader(options.idempotencyKey);
  if (options.idempotencyKey !== undefined) {
    // The hub never sees the path and the patterns. With their digest, it can refuse the key for other files.
    const described = JSON.stringify([local, encode.patterns(options.include), encode.patterns(options.exclude)]);
    headers["Sluice-Source"] = createHash("sha256").update(described).digest("hex");
  }
  const packer = await openLocal(hub, local, options);
  // With the size, a host can tell beforehand whether the bundle fits its cache.
  const size = await packer.measure();
  const request = { kind: "bundle", shape: { ...packer.shape(), size }, placement: { name: packer.nameJson() } };
  const submission = { ...work.submission(hub, undefined, request, { bundle }), headers };
  const delivery = localDelivery(packer, options.progress, size);
  const receipt = await send(hub, { ...delivery, submission });
  if (!delivery.source.ended) {
    // An earlier call with the same idempotency key has sent the bytes.
    return receipt;
  }
  // The hub never looks inside a bundle, so only the sender can count what is in it.
  return { ...receipt, files: packer.filesRead, bytes: packer.bytesRead };
}

export async function createFromSandbox(
  hub: Hub,
  sandbox: string,
  path: string,
  options: SandboxBundleOptions,
): Promise<Receipt> {
  const request = requestOut(path, options, { compress: "auto", measure: true });
  const submission = work.submission(hub, sandbox, request, { bundle: settings(options) });
  return work.run(hub, { ...submission, headers: encode.idempotencyHeader(options.idempotencyKey) });
}

export async function show(hub: Hub, bundle: string): Promise<Bundle> {
  return decode.bundle(await hub.call({ route: `/v1/bundles/${encode.bundleName(bundle)}` }));
}

export async function remove(hub: Hub, bundle: string): Promise<Bundle> {
  const found = await show(hub, bundle);
  try {
    await hub.call({ method: "DELETE", route: `/v1/bundles/${found.id}` });
  } catch (error) {
    // After a lost answer, the request is repeated and finds nothing. With the id, it cannot remove a new bundle that
    // has taken the name.
    if (!hasCode(error, "not_found")) {
      throw error;
    }
  }
  return found;
}

export async function fetch(hub: Hub, bundle: string, local: string, options: FetchBundleOptions): Promise<Receipt> {
  const found = await show(hub, bundle);
  const path = found.filename ?? bundle;
  await using staging = await Staging.create(local, hub.connection.config.limits);
  const receiver = new Receiver(hub, staging, path, options.progress);
  await receiver.receiveBundle(found);
  const { shape } = receiver;
  const receipt = { ...work.localReceipt("bundle", "done"), id: found.id, sha256: found.sha256 };
  if (shape.format === "file") {
    receipt.files = 1;
    receipt.bytes = shape.zstd ? await staging.decompressFile(path, hub.signal) : found.size;
  } else {
    await staging.decompressTar(hub.signal);
  }
  return await publish(hub, staging, { shape, receipt, path, local, strict: options.strict });
}
