/** Copies a local file or directory into a sandbox. */
import * as encode from "../encode.js";
import type { Hub } from "../hub.js";
import type { UploadOptions } from "../options.js";
import { type Delivery, destination, send } from "../send.js";
import { failure, quote } from "../shared/errors.js";
import type { Progress } from "../shared/options.js";
import type { Receipt } from "../shared/receipt.js";
import { Source } from "../source.js";
import * as work from "../work.js";
import { Filter } from "./filter.js";
import { Packer } from "./pack.js";

export async function upload(
  hub: Hub,
  sandbox: string,
  local: string,
  path: string,
  options: UploadOptions,
): Promise<Receipt> {
  const { replace, strict, progress } = options;
  const packer = await openLocal(hub, local, options);
  const total = progress && (await packer.measure());
  const target = destination(path, options.owner, { name: packer.nameJson(), replace, strict });
  const request = { ...target, shape: packer.shape(), follow_links: options.followLinks };
  return send(hub, { ...localDelivery(packer, progress, total), submission: work.submission(hub, sandbox, request) });
}

/** Opens a local file or directory for an upload, and fails if the patterns select nothing of it. */
export async function openLocal(
  hub: Hub,
  local: string,
  { include, exclude, strict }: Pick<UploadOptions, "include" | "exclude" | "strict">,
): Promise<Packer> {
  const filter = new Filter(encode.patterns(include), encode.patterns(exclude));
  const packer = await Packer.open(local, { filter, limits: hub.connection.config.limits, strict, signal: hub.signal });
  if ((filter.hasIncludes || !packer.isDirectory) && !(await packer.selectsAnything())) {
    throw failure("not_found", `the patterns select nothing of ${quote(local)}`, {
      remedy: "Patterns are relative to the source, and **/ matches any depth.",
    });
  }
  return packer;
}

/** Returns the part of a delivery that reads from the local disk. */
export function localDelivery(
  packer: Packer,
  progress: Progress | undefined,
  total: number | undefined,
): Omit<Delivery, "submission"> {
  return {
    source: new Source({ pieces: () => packer.pieces(), repeatable: true }),
    onSent: () => progress?.(packer.bytesRead, total),
    skips: () => packer.skips(),
  };
}
