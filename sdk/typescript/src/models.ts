/**
 * The values that calls return. A newer hub may add values to the fields that name a type, a state or a reason.
 *
 * In a path or a line that is not UTF-8, each stray byte is a lone surrogate from U+DC80 to U+DCFF. Such a path can be
 * passed back to any call.
 */
import type { Exit, Receipt, Skip } from "./shared/receipt.js";

/** A file, a directory or anything else that has a name in a sandbox. */
export interface Entry {
  /** In a listing, the path is relative to the listed directory. */
  path: string;
  /** "file", "dir", "symlink", "special" or "mount". */
  type: string;
  size: number;
  mode: number;
  mtime: Date | undefined;
  uid: number;
  gid: number;
  /** The text of a symlink. */
  target: string | undefined;
  /** The value for `ifMatch`. Only `stat` gives it. In a listing it is undefined, which sets no condition. */
  etag: string | undefined;
  sha256: string | undefined;
}

/** A file or a tree that the hub keeps, so that it can be placed in many sandboxes. */
export interface Bundle {
  id: string;
  name: string | undefined;
  /** The id of the API key that owns the bundle. */
  key: string;
  /** "file" or "tar". */
  format: string;
  /** The name that a file gets inside a directory. */
  filename: string | undefined;
  /** The size of the bytes that the hub keeps, which may be compressed. */
  size: number;
  /** The digest of those bytes. */
  sha256: string;
  /** The sandbox and the path from which the bundle was made, unless it was uploaded. */
  source: string | undefined;
  /** Whether the bundle only carries a copy between two sandboxes. */
  temporary: boolean;
  createdAt: Date | undefined;
  expiresAt: Date | undefined;
}

/** A line that a search found. */
export interface Match {
  /** The path relative to the searched directory. */
  path: string;
  line: number;
  text: string;
  /** Whether the line only stands near a match. */
  context: boolean;
  /** Whether the text is only the start of a very long line. */
  cut: boolean;
}

/** What a search found, and what it did not look at. */
export interface SearchResult {
  matches: Match[];
  truncated: boolean;
  /** The limits that cut the result short. */
  limits: string[];
  skipped: Skip[];
  skippedTotal: number;
}

/** A change below a watched directory. */
export interface WatchEvent {
  /** "ready", "created", "modified", "removed" or "overflow". After "overflow", list the directory again. */
  type: string;
  path: string | undefined;
}

/** Bytes of a followed file, or an event of that file. */
export interface Chunk {
  data: Buffer;
  /** "ready", "truncated" or "rotated". */
  event: string | undefined;
}

/** The receipt of an edit. */
export interface EditReceipt extends Receipt {
  /** How many times the text was replaced. */
  replacements: number;
}

/** A piece of a command's output. */
export interface Output {
  type: "stdout" | "stderr";
  data: Buffer;
  /** Where the next piece starts. It counts the bytes of both streams. */
  offset: number;
}

/** Output of a background command that is no longer kept. */
export interface Gap {
  type: "gap";
  /** If this is undefined, all further output is lost, because the host's agent has restarted. */
  bytes: number | undefined;
}

/** All the output of a command, and how the command ended. */
export interface ExecResult {
  exitCode: number;
  stdout: Buffer;
  stderr: Buffer;
  exit: Exit;
}

/** A sandbox in the list of all sandboxes. */
export interface SandboxSummary {
  name: string;
  provider: string;
  source: string;
  /** A later sandbox of the same name has another incarnation. */
  incarnation: string;
  state: string | undefined;
  /** The pool of the sandbox's host, if that is in one. */
  pool: string | undefined;
}

/** What a sandbox's host says about it. */
export interface SandboxDetails extends SandboxSummary {
  /** The sandbox's user, unless its host cannot tell who that is. */
  uid: number | undefined;
  gid: number | undefined;
  workdir: string;
  /** The mounts that can be entered. */
  mounts: string[];
}

/** The right to one transfer, for someone who has no key. */
export interface Ticket {
  /** The URL with the token in it. */
  link: string;
  url: string;
  token: string;
  /** The id of the transfer's work, for `Client.wait` and `Client.cancel`. */
  work: string;
  expiresAt: Date | undefined;
}
