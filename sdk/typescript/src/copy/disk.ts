/** Paths and errors of the local disk. */
import { realpath } from "node:fs/promises";
import { basename, dirname, join } from "node:path";

import { failure, invalid, quote, SluiceError } from "../shared/errors.js";
import { fromBytes, isUnicode } from "../shared/names.js";

/** The names of unfinished copies start with this, and no copy includes them. */
export const STAGING_PREFIX = ".sluice-staging-";

const CODES_BY_ERRNO: Partial<Record<string, string>> = {
  ENOENT: "not_found",
  EACCES: "permission_denied",
  EPERM: "permission_denied",
  ENOTDIR: "not_a_directory",
  EISDIR: "is_a_directory",
  EEXIST: "conflict",
  ENOTEMPTY: "conflict",
  ELOOP: "symlink",
  EXDEV: "mount_boundary",
  ENAMETOOLONG: "invalid_path",
  EROFS: "read_only",
  ENOSPC: "no_space",
  EDQUOT: "no_space",
};

export function isSystemError(error: unknown): error is Error & { code: string } {
  return error instanceof Error && !(error instanceof SluiceError) && "syscall" in error && "code" in error;
}

export function hasErrno(error: unknown, ...codes: string[]): boolean {
  return isSystemError(error) && codes.includes(error.code);
}

/** Turns the failure of a system call into a SluiceError, and returns any other error as it is. */
export function diskError(cause: unknown): unknown {
  if (!isSystemError(cause)) {
    return cause;
  }
  return failure(CODES_BY_ERRNO[cause.code] ?? "internal", `on the local disk: ${cause.message}`, { cause });
}

export async function onDisk<T>(steps: () => Promise<T>): Promise<T> {
  try {
    return await steps();
  } catch (error) {
    throw diskError(error);
  }
}

/** Resolves the links in a path that the caller gave, as far as that path exists. No link below it is ever followed. */
export async function resolveLocal(path: string): Promise<string> {
  // An unset variable must not stand for the working directory.
  if (typeof (path as unknown) !== "string" || path === "" || path.includes("\0")) {
    throw invalid("the local path is empty, or is not a path", 'Give a string, such as "." for the working directory.');
  }
  const resolved = await onDisk(() => resolveExisting(path));
  // Node would replace the stray bytes, and so use another name.
  if (!isUnicode(path) || !isUnicode(resolved)) {
    throw failure("invalid_path", `the local path ${quote(path)} is not UTF-8, or leads to one that is not`);
  }
  return resolved;
}

async function resolveExisting(path: string): Promise<string> {
  try {
    return fromBytes(await realpath(path, "buffer"));
  } catch (error) {
    if (!hasErrno(error, "ENOENT") || dirname(path) === path) {
      throw error;
    }
    return join(await resolveExisting(dirname(path)), basename(path));
  }
}
