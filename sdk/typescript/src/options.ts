/** The options of the calls on a sandbox or a bundle. */
import type { CallOptions, Progress } from "./shared/options.js";
import type { Skip } from "./shared/receipt.js";

/** What can be sent: text, bytes, a Blob, or a stream or other iterable of text or bytes. */
export type Data = string | Uint8Array | Blob | Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;

/** One or several patterns with the syntax of a .dockerignore. */
export type Patterns = string | readonly string[];

export interface Owner {
  uid: number;
  gid: number;
}

export interface PathOptions extends CallOptions {
  /** Follows the symlinks in the path, inside the sandbox. Without this, such a link is an error. */
  followLinks?: boolean;
}

export interface StatOptions extends PathOptions {
  /** Also gives a file's `sha256`. */
  digest?: boolean;
}

export interface FilterOptions extends PathOptions {
  /** How many levels are entered. The directory's own entries are level 1. */
  maxDepth?: number;
  include?: Patterns;
  exclude?: Patterns;
  /** Leaves out what git would ignore. */
  gitignore?: boolean;
}

export interface ListOptions extends FilterOptions {
  /** Goes on into subdirectories, as `maxDepth` does. A filter alone only selects among the listed entries. */
  recursive?: boolean;
  /** Receives what could not be listed, at the end. Without this, each skip is a process warning. */
  onSkip?: (skip: Skip) => void;
}

export interface SearchOptions extends FilterOptions {
  /** Takes the pattern for plain text. */
  fixed?: boolean;
  ignoreCase?: boolean;
  /** How many lines come before and after each match. */
  context?: number;
  /** The most matches from one file. */
  maxCount?: number;
  /** The most matches in all. The default is 1,000. */
  limit?: number;
}

/** Give only one of `offset` with `length`, `lines` and `tail`. What lies beyond the file's end is left out. */
export interface ReadOptions extends PathOptions {
  /** The first byte. A negative offset counts from the end. */
  offset?: number;
  length?: number;
  /** The first and the last line, counted from 1. Without a last line, the read goes on to the end. */
  lines?: readonly [first: number, last?: number];
  /** The number of lines at the end. */
  tail?: number;
  /** The ETag that the file must have. */
  ifMatch?: string;
}

export interface ReadTextOptions extends ReadOptions {
  /** A label that TextDecoder knows. The default is "utf-8". */
  encoding?: string;
}

export interface FollowOptions extends PathOptions {
  /** Starts this many lines before the file's end. */
  tail?: number;
}

export interface WriteOptions extends PathOptions {
  /** Without a mode, a file that exists keeps its own, and a new file gets 0o644. */
  mode?: number;
  /** The default is the sandbox's user. */
  owner?: Owner;
  /** The ETag or SHA-256 that the file must still have. */
  ifMatch?: string;
  /** Fails if the file exists. */
  create?: boolean;
  progress?: Progress;
}

export interface EditOptions extends PathOptions {
  replaceAll?: boolean;
}

export interface RemoveOptions extends PathOptions {
  /** Removes a directory with all that is in it. */
  recursive?: boolean;
  /** The ETag or SHA-256 that the file must still have. */
  ifMatch?: string;
}

/** The name of a sandbox, and a path in that sandbox. */
export interface Remote {
  sandbox: string;
  path: string;
}

interface StrictOptions extends CallOptions {
  /** Fails the copy at the first entry that would be skipped. */
  strict?: boolean;
}

interface SelectionOptions extends StrictOptions {
  include?: Patterns;
  exclude?: Patterns;
}

interface ProgressOptions {
  progress?: Progress;
}

/** How a copy reads from a sandbox. */
export interface SourceOptions extends PathOptions, SelectionOptions {
  /** Leaves out what git would ignore. */
  gitignore?: boolean;
  /** Accepts an `include` that matches nothing. */
  allowEmpty?: boolean;
}

/** How a copy writes to a sandbox. */
interface DestinationOptions extends PathOptions, StrictOptions {
  /** Puts the directory in the place of the one that is there, instead of merging the two. */
  replace?: boolean;
  /** The default is the sandbox's user. */
  owner?: Owner;
}

export interface UploadOptions extends SelectionOptions, DestinationOptions, ProgressOptions {}

export interface DownloadOptions extends SourceOptions, ProgressOptions {}

export interface CopyBetweenOptions extends SourceOptions, DestinationOptions {}

export interface BundleOptions extends CallOptions {
  /** It can be used wherever the bundle's id can. A key has one bundle of each name. */
  name?: string;
  /** How long the hub keeps the bundle. The default is the hub's, usually 7 days. */
  ttlMs?: number;
  /** A later call with the same key gives the same bundle, even if the files have changed. */
  idempotencyKey?: string;
}

export interface LocalBundleOptions extends BundleOptions, SelectionOptions, ProgressOptions {}

export interface SandboxBundleOptions extends BundleOptions, SourceOptions {}

export interface PlaceOptions extends DestinationOptions {
  /** A later call with the same key does not copy again to a destination where this one has succeeded. */
  idempotencyKey?: string;
}

export interface FetchBundleOptions extends StrictOptions, ProgressOptions {}

interface CommandOptions extends CallOptions {
  /** The default is the sandbox's own working directory, to which this path may be relative. */
  workdir?: string;
  /** Variables in addition to the sandbox's own. */
  env?: Readonly<Record<string, string>>;
  /** USER or USER:GROUP. The host must allow that. */
  user?: string;
  /** The command's processes are killed after this time. That is no error, and `exit.cause` is then "timeout". */
  timeoutMs?: number;
  /** At a timeout or a cancel, the processes get SIGTERM, and SIGKILL only after this time. */
  graceMs?: number;
}

export interface ExecOptions extends CommandOptions {
  stdin?: Data;
}

export interface StartOptions extends CommandOptions {
  /** Keeps the command's input open for `Process.write`. */
  interactive?: boolean;
  /** Gives the command a terminal of this size, and implies `interactive`. All of its output is then stdout. */
  terminal?: { rows: number; columns: number };
}

interface TicketOptions extends PathOptions {
  /** Transfers a directory's contents as a tar, and not one file. */
  archive?: boolean;
  /** How long the ticket can be claimed. The default is the hub's, usually five minutes. */
  ttlMs?: number;
}

export interface UploadTicketOptions extends TicketOptions {
  maxBytes?: number;
}

export interface DownloadTicketOptions extends TicketOptions {
  /** The name under which a browser saves the download. */
  filename?: string;
  /** Lets the link work until it expires, and not only once. */
  reusable?: boolean;
}
