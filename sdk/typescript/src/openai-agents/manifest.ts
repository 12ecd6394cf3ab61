/** Puts the entries of a manifest into a sandbox, and refuses the parts that Sluice cannot honour. */
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { posix, sep } from "node:path";

import {
  type Entry,
  type Manifest,
  permissionsForSandboxEntry,
  SandboxConfigurationError,
  SandboxUnsupportedFeatureError,
} from "@openai/agents-core/sandbox";

import { onDisk, resolveLocal } from "../copy/disk.js";
import type { Sandbox } from "../sandbox.js";
import { quote } from "../shared/errors.js";

/** The mode of the directories that Sluice makes, and the framework's default for every entry. */
const DEFAULT_MODE = 0o755;

export function unsupported(what: string, remedy: string): SandboxUnsupportedFeatureError {
  return new SandboxUnsupportedFeatureError(`Sluice cannot honour ${what}. ${remedy}`, { provider: "sluice" });
}

/** The sandbox's host reads and writes its files, and cannot do that with the rights of another user. */
export function refuseRunAs(runAs: string | undefined): void {
  if (runAs !== undefined) {
    throw unsupported("runAs", "Start the container as that user.");
  }
}

export function checkManifest(manifest: Manifest): void {
  if (manifest.users.length > 0 || manifest.groups.length > 0) {
    throw unsupported(
      "a manifest's users and groups, or an agent's runAs",
      "Start the container as the user that it needs.",
    );
  }
  for (const grant of manifest.extraPathGrants) {
    if (grant.readOnly || grant.hostPath !== undefined) {
      throw unsupported(
        `readOnly or hostPath in the grant of ${quote(grant.path)}`,
        "Mount it when the container starts.",
      );
    }
  }
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    checkEntry(logicalPath, entry);
  }
}

function checkEntry(path: string, entry: Entry): void {
  if (!["file", "dir", "local_file", "local_dir"].includes(entry.type)) {
    throw unsupported(`the ${entry.type} entry ${quote(path)}`, "Use local_dir, or prepare the container beforehand.");
  }
  if (entry.group) {
    throw unsupported(`the group of ${quote(path)}`, "Entries belong to the sandbox's user.");
  }
  const isDirectory = entry.type === "dir" || entry.type === "local_dir";
  if (permissionsForSandboxEntry(entry.permissions).sticky || (isDirectory && modeOf(entry) !== DEFAULT_MODE)) {
    throw unsupported(`the permissions of ${quote(path)}`, "It sets no sticky bit, and no mode of a directory.");
  }
}

function modeOf(entry: Entry): number {
  return permissionsForSandboxEntry(entry.permissions).toMode() & 0o777;
}

/** Copies the entries of a manifest that has been checked. `granted` has the grants that allow its local sources. */
export async function materialize(sandbox: Sandbox, manifest: Manifest, granted: Manifest): Promise<void> {
  // Every source is found first, so that a wrong one changes nothing.
  const steps = [];
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    const source = entry.type === "local_file" || entry.type === "local_dir" ? await findSource(entry, granted) : "";
    steps.push({ path: posix.join(granted.root, logicalPath), entry, source });
  }
  await sandbox.mkdir(granted.root);
  for (const { path, entry, source } of steps) {
    if (entry.type === "file") {
      await sandbox.write(path, entry.content, { mode: modeOf(entry) });
    } else if (entry.type === "local_file") {
      await onDisk(() => sandbox.write(path, createReadStream(source), { mode: modeOf(entry) }));
    } else if (entry.type === "local_dir") {
      await sandbox.upload(source, path, { strict: true });
    } else {
      await sandbox.mkdir(path);
    }
  }
}

/** As with the framework's own clients, a local source must be in the working directory or in a granted one. */
async function findSource({ type, src }: { type: string; src: string }, manifest: Manifest): Promise<string> {
  const source = await resolveLocal(src);
  const allowed = await Promise.all([".", ...manifest.extraPathGrants.map((grant) => grant.path)].map(resolveLocal));
  if (!allowed.some((directory) => (source + sep).startsWith(directory.endsWith(sep) ? directory : directory + sep))) {
    throw new SandboxConfigurationError(
      `The source ${quote(source)} is outside the working directory and the manifest's extraPathGrants.`,
    );
  }
  const status = await onDisk(() => stat(source));
  if (!(type === "local_dir" ? status.isDirectory() : status.isFile())) {
    throw new SandboxConfigurationError(`The source ${quote(source)} is not what a ${type} entry needs.`);
  }
  return source;
}
