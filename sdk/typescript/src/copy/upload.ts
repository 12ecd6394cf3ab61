/** Copies a local file or directory into a sandbox. */
import * as encode from "../encode.js";
import type { Hub } from "../hub.js";
import type { UploadOptions } from "../options.js";
import { destination, send } from "../send.js";
import { failure, quote } from "../shared/errors.js";
import type { Receipt } from "../shared/receipt.js";
import { Source } from "../source.js";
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
  const filter = new Filter(encode.patterns(options.include), encode.patterns(options.exclude));
  const packer = await Packer.open(local, { filter, limits: hub.connection.config.limits, strict, signal: hub.signal });
  if ((filter.hasIncludes || !packer.isDirectory) && !(await packer.selectsAnything())) {
    throw failure("not_found", `the patterns select nothing of ${quote(local)}`, {
      remedy: "Patterns are relative to the source, and **/ matches any depth.",
    });
  }
  const total = progress && (await packer.measure());
  const name = packer.isDirectory ? undefined : encode.pathJson(packer.name);
  const target = destination(path, options.owner, { name, replace, strict });
  return send(hub, {
    sandbox,
    request: { ...target, shape: packer.shape(), follow_links: options.followLinks },
    source: new Source({ pieces: () => packer.pieces(), repeatable: true }),
    onSent: () => progress?.(packer.bytesRead, total),
    skips: () => packer.skips(),
  });
}
