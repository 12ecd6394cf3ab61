import { posix } from "node:path";

import { BUNDLE_OPTIONS, createFromSandbox } from "./bundle.js";
import * as command from "./command.js";
import type { Connection } from "./connection.js";
import { download, SOURCE_OPTIONS } from "./copy/download.js";
import { upload } from "./copy/upload.js";
import * as decode from "./decode.js";
import { edit } from "./edit.js";
import * as encode from "./encode.js";
import type { Request } from "./exchange.js";
import { beginCall, type Hub, idempotent } from "./hub.js";
import type {
  Chunk,
  EditReceipt,
  Entry,
  ExecResult,
  Output,
  SandboxDetails,
  SearchResult,
  Ticket,
  WatchEvent,
} from "./models.js";
import type * as opt from "./options.js";
import { PLACE_OPTIONS, placeInOne } from "./place.js";
import { Process } from "./process.js";
import { FileRead } from "./read.js";
import { destination, send } from "./send.js";
import { failure, invalid, messageOf, quote } from "./shared/errors.js";
import { exactText } from "./shared/names.js";
import { type CallOptions, checkOptions } from "./shared/options.js";
import { decodeReceipt, type Exit, type Receipt } from "./shared/receipt.js";
import { Source } from "./source.js";
import * as work from "./work.js";

const FILTER_OPTIONS = ["followLinks", "maxDepth", "include", "exclude", "gitignore"] as const;
const READ_OPTIONS = ["followLinks", "offset", "length", "lines", "tail", "ifMatch"] as const;
const UPLOAD_OPTIONS = ["followLinks", "include", "exclude", "strict", "progress", "replace", "owner"] as const;
const COMMAND_OPTIONS = ["workdir", "env", "user", "timeoutMs", "graceMs"] as const;
const TICKET_OPTIONS = ["followLinks", "archive", "ttlMs"] as const;

/**
 * A sandbox, from `Client.sandbox`.
 *
 * A path in the sandbox starts at its root, and may not hold "..". A symlink in such a path is an error, unless the
 * call has `followLinks`. Patterns have the syntax of a .dockerignore, so "*.ts" matches only at the top.
 */
export class Sandbox {
  readonly name: string;
  readonly #connection: Connection;
  readonly #route: string;

  /** @internal */
  constructor(connection: Connection, name: string) {
    this.name = name;
    this.#connection = connection;
    this.#route = encode.sandboxRoute(name);
  }

  /** Describes the sandbox: its state, user, working directory and mounts. */
  async info(options: CallOptions = {}): Promise<SandboxDetails> {
    const hub = beginCall(this.#connection, options);
    return decode.sandboxDetails(await hub.call({ route: this.#route, query: { wait: hub.wait } }));
  }

  /** Describes a path. A file's entry has its `etag`. */
  async stat(path: string, options: opt.StatOptions = {}): Promise<Entry> {
    const hub = beginCall(this.#connection, options, "followLinks", "digest");
    return decode.entry(await hub.call(this.#request("/stat", path, options, { digest: options.digest })));
  }

  /** Yields the entries of a directory. All of them come from one reading of it, however many pages that takes. */
  async *list(path = "/", options: opt.ListOptions = {}): AsyncGenerator<Entry, void> {
    const hub = beginCall(this.#connection, options, ...FILTER_OPTIONS, "recursive", "onSkip");
    const request = this.#request("/list", path, options, { ...filters(options), recursive: options.recursive });
    for await (const page of hub.pages<decode.EntryJson>({ ...request, headers: { Prefer: "sluice-receipt" } })) {
      yield* page.items.map(decode.entry);
      if (page.receipt) {
        reportSkips(decodeReceipt(page.receipt), options.onSkip);
      }
    }
  }

  /** Finds the lines that match a regular expression of RE2. The host searches, and skips binary files. */
  async search(pattern: string, path = "/", options: opt.SearchOptions = {}): Promise<SearchResult> {
    const names = ["fixed", "ignoreCase", "context", "maxCount", "limit"] as const;
    const hub = beginCall(this.#connection, options, ...FILTER_OPTIONS, ...names);
    if (typeof (pattern as unknown) !== "string") {
      throw invalid("the pattern is not a string", "Give the text of a regular expression of RE2, and not a RegExp.");
    }
    const { fixed, ignoreCase, context, maxCount, limit } = options;
    const query = { ...filters(options), pattern, fixed, ignore_case: ignoreCase, context, max_count: maxCount, limit };
    return decode.searchResult(await hub.call(this.#request("/search", path, options, query)));
  }

  /**
   * Yields the changes below a directory, until the loop is left.
   *
   * The first event is "ready". The event "overflow" means that changes may have been missed, as in an outage.
   */
  async *watch(path: string, options: opt.FilterOptions = {}): AsyncGenerator<WatchEvent, void> {
    const hub = beginCall(this.#connection, options, ...FILTER_OPTIONS);
    let wasReady = false;
    for await (const line of hub.lines<decode.EventJson>(this.#request("/watch", path, options, filters(options)))) {
      if (line.event !== undefined) {
        const type = wasReady && line.event === "ready" ? "overflow" : line.event;
        yield { type, path: exactText(line.path, line.path_b64) || undefined };
        wasReady = true;
      }
    }
  }

  /** Returns a file's bytes, or only a part of them. */
  async read(path: string, options: opt.ReadOptions = {}): Promise<Buffer> {
    const chunks = [];
    for await (const chunk of this.readStream(path, options)) {
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }

  /** Returns a file, or a part of it, as text. Bytes that are not valid in the encoding are an error. */
  async readText(path: string, options: opt.ReadTextOptions = {}): Promise<string> {
    checkOptions(options, [...READ_OPTIONS, "encoding", "signal"]);
    const { encoding = "utf-8", ...readOptions } = options;
    const content = await this.read(path, readOptions);
    try {
      // A byte order mark is kept, so that writing the text back changes nothing.
      return new TextDecoder(encoding, { fatal: true, ignoreBOM: true }).decode(content);
    } catch (cause) {
      const remedy = "Give the file's encoding, or use read() for its bytes.";
      throw failure("invalid_request", `cannot read ${quote(path)} as text: ${messageOf(cause)}`, { remedy, cause });
    }
  }

  /** Yields in pieces what `read` returns. The digest is checked after the last piece. */
  async *readStream(path: string, options: opt.ReadOptions = {}): AsyncGenerator<Buffer, void> {
    const hub = beginCall(this.#connection, options, ...READ_OPTIONS);
    const { route, query } = this.#request("/file", path, options);
    yield* new FileRead(hub, route, query, options).chunks();
  }

  /** Yields a file, and then what is appended to it, until the loop is left. */
  async *follow(path: string, options: opt.FollowOptions = {}): AsyncGenerator<Chunk, void> {
    const hub = beginCall(this.#connection, options, "followLinks", "tail");
    const request = this.#request("/file", path, options, { follow: true, tail: options.tail });
    let wasReady = false;
    for await (const line of hub.lines<decode.EventJson>(request)) {
      request.query.cursor = line.cursor ?? request.query.cursor;
      if (!(wasReady && line.event === "ready")) {
        yield { data: Buffer.from(line.data_b64 ?? "", "base64"), event: line.event };
      }
      wasReady = true;
    }
  }

  /**
   * Writes a file whole or not at all, and makes its missing parents.
   *
   * If the file does not meet `ifMatch` or `create`, the error is a PreconditionFailedError.
   */
  async write(path: string, data: opt.Data, options: opt.WriteOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, "followLinks", "mode", "owner", "ifMatch", "create", "progress");
    const { followLinks, mode, owner, ifMatch, create, progress } = options;
    const target = destination(path, owner);
    const condition = {
      if_match: ifMatch === undefined ? [] : [encode.etag(ifMatch)],
      if_none_match: create ? ["*"] : [],
    };
    const source = Source.of(data);
    const request = {
      ...target,
      shape: { format: "file", mode, size: source.total },
      follow_links: followLinks,
      condition: ifMatch !== undefined || create ? condition : undefined,
    };
    const submission = work.submission(hub, this.name, request);
    return send(hub, { submission, source, onSent: () => progress?.(source.size, source.total) });
  }

  /**
   * Replaces a text in a file of up to 16 MiB, which keeps its mode and owner.
   *
   * The text must occur exactly once, unless `replaceAll` is set; otherwise the code is "conflict". Editors that work
   * at once lose none of each other's changes. If all lines of the file end in CRLF, "\n" stands for CRLF.
   */
  async edit(path: string, oldText: string, newText: string, options: opt.EditOptions = {}): Promise<EditReceipt> {
    checkOptions(options, ["followLinks", "replaceAll", "signal"]);
    return edit(this, path, oldText, newText, options);
  }

  /** Makes a directory and its missing parents. It is no error if the directory exists. */
  async mkdir(path: string, options: opt.PathOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, "followLinks");
    return decodeReceipt(await hub.change({ ...this.#request("/mkdir", path, options), method: "POST" }));
  }

  /** Removes a file, a link or a directory. */
  async remove(path: string, options: opt.RemoveOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, "followLinks", "recursive", "ifMatch");
    const request = this.#request("/file", path, options, { recursive: options.recursive });
    const headers = encode.ifMatchHeader(options.ifMatch);
    return decodeReceipt(await hub.change({ ...request, method: "DELETE", headers }));
  }

  /** Renames a file or a directory. If `to` is a directory or ends in a slash, the entry is moved in there. */
  async move(path: string, to: string, options: opt.PathOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, "followLinks");
    const request = this.#request("/move", path, options, { to: encode.guestPath(to) });
    return decodeReceipt(await hub.change({ ...request, method: "POST" }));
  }

  /**
   * Copies one local file, or the contents of a local directory, into the sandbox.
   *
   * Nothing appears there until all of it has arrived and is verified. A directory is merged into `path`. A file lands
   * inside `path` if that is a directory or ends in a slash. The receipt lists what was skipped, such as a socket.
   */
  async upload(local: string, path: string, options: opt.UploadOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, ...UPLOAD_OPTIONS);
    return upload(hub, this.name, local, path, options);
  }

  /**
   * Copies one file, or the contents of a directory, to the local disk.
   *
   * Nothing appears there until all of it has arrived and is verified. A directory is merged into `local`. A file lands
   * inside `local` if that is a directory or ends in a slash. The receipt lists what was skipped, such as a link that
   * leads out of the copy.
   */
  async download(path: string, local: string, options: opt.DownloadOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, ...SOURCE_OPTIONS, "progress");
    return download(hub, this.name, path, local, options);
  }

  /**
   * Makes a bundle of one file, or of the contents of a directory. The receipt's `id` is the bundle's.
   *
   * The bytes go from the host to the hub, and do not pass through this process.
   */
  async createBundle(path: string, options: opt.SandboxBundleOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, ...SOURCE_OPTIONS, ...BUNDLE_OPTIONS);
    return createFromSandbox(hub, this.name, path, options);
  }

  /** Copies the bundle that has this id or name into the sandbox, with the rules of `upload`. */
  async placeBundle(bundle: string, path: string, options: opt.PlaceOptions = {}): Promise<Receipt> {
    const hub = beginCall(this.#connection, options, ...PLACE_OPTIONS);
    return placeInOne(hub, bundle, { sandbox: this.name, path }, options);
  }

  /**
   * Runs a command at most once, and returns its output and exit code. A command that fails is not an error.
   *
   * No shell reads the arguments. An abort ends the command's processes.
   */
  async exec(args: readonly string[], options: opt.ExecOptions = {}): Promise<ExecResult> {
    const output = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    const pieces = this.#run(args, options);
    let next = await pieces.next();
    while (!next.done) {
      output[next.value.type].push(next.value.data);
      next = await pieces.next();
    }
    const exit = next.value;
    return { exitCode: exit.code, stdout: Buffer.concat(output.stdout), stderr: Buffer.concat(output.stderr), exit };
  }

  /** Runs a command as `exec` does. Yields its output as it comes, and last its Exit. Leaving the loop ends it. */
  async *execStream(args: readonly string[], options: opt.ExecOptions = {}): AsyncGenerator<Output | Exit, void> {
    const exit = yield* this.#run(args, options);
    yield exit;
  }

  async *#run(args: readonly string[], options: opt.ExecOptions): AsyncGenerator<Output, Exit> {
    const hub = beginCall(this.#connection, options, ...COMMAND_OPTIONS, "stdin");
    const given = options.stdin === undefined ? undefined : Source.of(options.stdin);
    const stdin = given?.total === 0 ? undefined : given;
    // A Node stream that fails before anyone reads it would end the program. The source keeps the error for later.
    stdin?.read(0).catch(() => undefined);
    try {
      return yield* command.run(hub, await this.#command(args, options), stdin);
    } finally {
      stdin?.close();
    }
  }

  /** Runs a command in the background, and returns its handle once it has started. */
  async start(args: readonly string[], options: opt.StartOptions = {}): Promise<Process> {
    const hub = beginCall(this.#connection, options, ...COMMAND_OPTIONS, "interactive", "terminal");
    const { id } = await command.start(hub, await this.#command(args, options), { background: true });
    return new Process(this.#connection, id);
  }

  async #command(args: readonly string[], options: opt.StartOptions): Promise<command.Command> {
    const given = encode.guestPath(options.workdir ?? ".");
    const workdir = given.startsWith("/")
      ? given
      : posix.join((await this.info({ signal: options.signal })).workdir, given);
    return { ...options, sandbox: this.name, args, workdir };
  }

  /** Yields the key's commands that are running, and those in the background whose output is still kept. */
  async *commands(options: CallOptions = {}): AsyncGenerator<Receipt, void> {
    const hub = beginCall(this.#connection, options);
    yield* hub.items(`${this.#route}/commands`, { wait: hub.wait }, decodeReceipt);
  }

  /** Returns a link to which someone without a key can PUT one file. */
  async uploadTicket(path: string, options: opt.UploadTicketOptions = {}): Promise<Ticket> {
    const hub = beginCall(this.#connection, options, ...TICKET_OPTIONS, "maxBytes");
    if (options.maxBytes !== undefined && !(Number.isSafeInteger(options.maxBytes) && options.maxBytes > 0)) {
      throw invalid("maxBytes must be a positive whole number", "Leave it out for no limit.");
    }
    return this.#ticket(hub, path, options, { direction: "in", max_bytes: options.maxBytes });
  }

  /** Returns a link from which someone without a key can GET one file. */
  async downloadTicket(path: string, options: opt.DownloadTicketOptions = {}): Promise<Ticket> {
    const hub = beginCall(this.#connection, options, ...TICKET_OPTIONS, "filename", "reusable");
    const { filename, reusable } = options;
    return this.#ticket(hub, path, options, { direction: "out", filename, reusable });
  }

  async #ticket(hub: Hub, path: string, options: opt.UploadTicketOptions, fields: object): Promise<Ticket> {
    const json = {
      sandbox: this.name,
      path_b64: encode.bytes(encode.guestPath(path)).toString("base64"),
      format: options.archive ? "tar" : "file",
      ttl: encode.durationText(options.ttlMs),
      follow_links: options.followLinks,
      wait: hub.wait,
      ...fields,
    };
    return decode.ticket(await hub.call(idempotent({ method: "POST", route: "/v1/tickets", json })));
  }

  /** Returns a request about a path, to one of the sandbox's routes. */
  #request(
    route: string,
    path: string,
    options: opt.PathOptions,
    query?: encode.Query,
  ): Request & { query: encode.Query } {
    const common = { path: encode.guestPath(path), follow_links: options.followLinks, wait: this.#connection.wait };
    return { route: this.#route + route, query: { ...common, ...query } };
  }
}

function filters({ maxDepth, include, exclude, gitignore }: opt.FilterOptions): encode.Query {
  return { max_depth: maxDepth, include, exclude, gitignore };
}

function reportSkips(receipt: Receipt, onSkip: opt.ListOptions["onSkip"]): void {
  const warn = (what: string) => {
    process.emitWarning(`the listing of ${quote(receipt.path)} skipped ${what}`, "SluiceWarning");
  };
  for (const skip of receipt.skipped) {
    if (onSkip) {
      onSkip(skip);
    } else {
      warn(`${quote(skip.path)}: ${skip.reason}`);
    }
  }
  if (receipt.skippedTotal > receipt.skipped.length) {
    warn(`${receipt.skippedTotal - receipt.skipped.length} more entries`);
  }
}
