/** A sandbox backend for LangChain's deepagents. */
import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { posix } from "node:path";

import type * as agents from "deepagents";

import type { Entry } from "../models.js";
import type { Sandbox } from "../sandbox.js";
import { failure, invalid, quote, SluiceError } from "../shared/errors.js";
import { checkOptions } from "../shared/options.js";
import { Glob } from "./glob.js";
import { mediaType } from "./media.js";
import { readPage, shortLine, Transcript } from "./text.js";

const FOLLOW = { followLinks: true };
/** deepagents refuses to show a larger media file. */
const MAX_WHOLE_FILE_BYTES = 10 << 20;
const MAX_DOWNLOAD_BYTES = 256 << 20;
const MAX_LISTED_ENTRIES = 10_000;
const MAX_MATCHES = 1000;
/** The tool `glob` does not pass on that a result is truncated, but says so itself beyond 80,000 characters. */
const MAX_GLOB_CHARACTERS = 100_000;
const SHA256_OF_NOTHING = createHash("sha256").digest("hex");

const FILE_ERRORS = new Map<string, agents.FileOperationError>([
  ["not_found", "file_not_found"],
  ["permission_denied", "permission_denied"],
  ["read_only", "permission_denied"],
  ["mount_boundary", "permission_denied"],
  ["is_a_directory", "is_directory"],
  ["not_a_directory", "invalid_path"],
  ["not_regular", "invalid_path"],
  ["invalid_path", "invalid_path"],
  ["symlink", "invalid_path"],
]);

export interface SluiceBackendOptions {
  /** How long a command may run. The default is ten minutes. */
  timeoutMs?: number;
}

/**
 * Gives a deep agent a sandbox, as in `createDeepAgent({ backend: new SluiceBackend(sandbox) })`.
 *
 * The sandbox's host serves the file tools, so they need no program in the guest. Only `execute` needs `sh` there.
 * Symlinks are followed inside the sandbox, and a relative path starts at the sandbox's working directory.
 */
export class SluiceBackend implements agents.SandboxBackendProtocolV2 {
  readonly id: string;
  readonly #sandbox: Sandbox;
  readonly #timeoutMs: number;

  constructor(sandbox: Sandbox, options: SluiceBackendOptions = {}) {
    checkOptions(options, ["timeoutMs"]);
    this.id = sandbox.name;
    this.#sandbox = sandbox;
    this.#timeoutMs = options.timeoutMs ?? 600_000;
  }

  /** Lists a directory of up to 10,000 entries. */
  ls(path: string): Promise<agents.LsResult> {
    return this.#at(path, async (directory) => {
      const files = [];
      for await (const entry of this.#sandbox.list(directory, FOLLOW)) {
        files.push(fileInfo(directory, entry));
        if (files.length > MAX_LISTED_ENTRIES) {
          return { error: `${quote(directory)} has more than ${MAX_LISTED_ENTRIES} entries. Use glob to find some.` };
        }
      }
      return { files };
    });
  }

  /** Reads up to 256 KiB of a text file's lines, or all of a media file. */
  read(filePath: string, offset = 0, limit = 500): Promise<agents.ReadResult> {
    return this.#at(filePath, async (path) => {
      const mimeType = mediaType(path);
      if (mimeType) {
        return { content: await this.#readWhole(path, MAX_WHOLE_FILE_BYTES), mimeType };
      }
      if (!(limit >= 1)) {
        return { content: "", mimeType: "text/plain" };
      }
      const page = await readPage(
        this.#sandbox,
        path,
        Math.max(Math.floor(offset), 0),
        Math.min(Math.floor(limit), 1e6),
      );
      return { ...page, mimeType: "text/plain" };
    });
  }

  /** Reads all of a file of up to 10 MiB. A file that is not UTF-8 comes as bytes. */
  readRaw(filePath: string): Promise<agents.ReadRawResult> {
    return this.#at(filePath, async (path) => {
      const { mtime = new Date(0) } = await this.#sandbox.stat(path, FOLLOW);
      const bytes = await this.#readWhole(path, MAX_WHOLE_FILE_BYTES);
      const mimeType = mediaType(path) ?? (isUtf8(bytes) ? "text/plain" : "application/octet-stream");
      const content = mimeType === "text/plain" ? bytes.toString() : bytes;
      return { data: { content, mimeType, created_at: mtime.toISOString(), modified_at: mtime.toISOString() } };
    });
  }

  /** Writes a file whole or not at all. As in deepagents' own backends, a media file's content is in base64. */
  write(filePath: string, content: string): Promise<agents.WriteResult> {
    return this.#at(filePath, async (path) => {
      await this.#sandbox.write(path, mediaType(path) ? fromBase64(path, content) : content, FOLLOW);
      return { path, filesUpdate: null };
    });
  }

  /** Replaces a text, and loses no change that another editor makes meanwhile. An empty text matches an empty file. */
  edit(filePath: string, oldString: string, newString: string, replaceAll = false): Promise<agents.EditResult> {
    return this.#at(filePath, async (path) => {
      if (oldString === "" && (await this.#sandbox.stat(path, FOLLOW)).size === 0) {
        await this.#sandbox.write(path, newString, { ...FOLLOW, ifMatch: SHA256_OF_NOTHING });
        return { path, filesUpdate: null, occurrences: 1 };
      }
      const { replacements } = await this.#sandbox.edit(path, oldString, newString, { ...FOLLOW, replaceAll });
      return { path, filesUpdate: null, occurrences: replacements };
    });
  }

  /** Removes a file, or a directory with all that is in it. */
  delete(filePath: string): Promise<agents.DeleteResult> {
    return this.#at(filePath, async (path) => {
      await this.#sandbox.remove(path, { ...FOLLOW, recursive: true });
      return { path, filesUpdate: null };
    });
  }

  /** Finds up to 1,000 lines that contain a text. A glob without a slash matches at any depth. */
  grep(
    pattern: string,
    path?: string | null,
    glob?: string | null,
    maxCount?: number | null,
  ): Promise<agents.GrepResult> {
    return this.#at(path ?? ".", async (top) => {
      const filter = glob ? new Glob(glob.includes("/") ? relativeTo(top, glob) : `**/${glob}`) : undefined;
      const isDirectory = (await this.#sandbox.stat(top, FOLLOW)).type !== "file";
      const limit = Math.min(maxCount ?? MAX_MATCHES, MAX_MATCHES);
      const found = await this.#sandbox.search(pattern, top, {
        ...FOLLOW,
        fixed: true,
        include: filter?.include,
        limit,
      });
      const matches = found.matches
        .filter((match) => filter?.matches(isDirectory ? match.path : posix.basename(top)) ?? true)
        .map((match) => ({
          path: isDirectory ? posix.join(top, match.path) : top,
          line: match.line,
          text: shortLine(match.text, match.cut),
        }));
      return { matches, truncated: found.truncated };
    });
  }

  /** Finds the entries that match a glob, below `path` or else the sandbox's working directory. */
  glob(pattern: string, path?: string): Promise<agents.GlobResult> {
    return this.#at(path ?? (pattern.startsWith("/") ? "/" : "."), async (top) => {
      const glob = new Glob(relativeTo(top, pattern));
      const result = { files: [] as agents.FileInfo[], truncated: false };
      const onSkip = () => {
        result.truncated = true;
      };
      let characters = 0;
      for await (const entry of this.#sandbox.list(top, {
        ...FOLLOW,
        recursive: true,
        include: glob.include,
        onSkip,
      })) {
        if (!glob.matches(entry.path)) {
          continue;
        }
        if (characters > MAX_GLOB_CHARACTERS) {
          return { ...result, truncated: true };
        }
        const info = fileInfo(top, entry);
        result.files.push(info);
        characters += info.path.length;
      }
      return result;
    });
  }

  /** Runs a script with `sh`, and returns the first and the last 32 KiB of what it prints. */
  async execute(command: string): Promise<agents.ExecuteResponse> {
    const transcript = new Transcript();
    const response = { output: "", exitCode: null as number | null, truncated: false };
    let note: string | undefined;
    try {
      for await (const piece of this.#sandbox.execStream(["sh", "-c", command], { timeoutMs: this.#timeoutMs })) {
        if (piece.type === "exit") {
          response.exitCode = piece.code;
          response.truncated = piece.stdoutCut || piece.stderrCut;
          note = piece.cause === "timeout" ? `The command was ended after ${this.#timeoutMs} ms.` : piece.message;
        } else {
          transcript.append(piece.data);
        }
      }
    } catch (error) {
      note = explain(error);
    }
    response.output = transcript.toString() + (note ? `\n[${note}]` : "");
    response.truncated ||= transcript.isCut;
    return response;
  }

  /** Writes several files. A failure for which deepagents has no code, such as a hub that is down, is thrown. */
  async uploadFiles(files: [string, Uint8Array][]): Promise<agents.FileUploadResponse[]> {
    const responses = [];
    for (const [path, content] of files) {
      try {
        await this.#sandbox.write(await this.#resolve(path), content, FOLLOW);
        responses.push({ path, error: null });
      } catch (error) {
        responses.push({ path, error: fileError(error) });
      }
    }
    return responses;
  }

  /** Reads several files of up to 256 MiB each. A failure for which deepagents has no code is thrown. */
  async downloadFiles(paths: string[]): Promise<agents.FileDownloadResponse[]> {
    const responses = [];
    for (const path of paths) {
      try {
        responses.push({
          path,
          content: await this.#readWhole(await this.#resolve(path), MAX_DOWNLOAD_BYTES),
          error: null,
        });
      } catch (error) {
        responses.push({ path, content: null, error: fileError(error) });
      }
    }
    return responses;
  }

  async #readWhole(path: string, maxBytes: number): Promise<Buffer> {
    const content = await this.#sandbox.read(path, { ...FOLLOW, length: maxBytes + 1 });
    if (content.length > maxBytes) {
      throw failure("limit_exceeded", `${quote(path)} is larger than ${maxBytes} bytes`);
    }
    return content;
  }

  async #resolve(path: string): Promise<string> {
    if (path === "") {
      throw failure("invalid_path", "the path is empty");
    }
    return posix.join(path.startsWith("/") ? "/" : (await this.#sandbox.info()).workdir, path);
  }

  /** Runs a tool on a path. A failure becomes the `error` that the model reads. */
  async #at<T>(path: string, tool: (absolutePath: string) => Promise<T>): Promise<T | { error: string }> {
    try {
      return await tool(await this.#resolve(path));
    } catch (error) {
      return { error: explain(error) };
    }
  }
}

function explain(error: unknown): string {
  if (!(error instanceof SluiceError)) {
    throw error;
  }
  return error.toString();
}

function fileError(error: unknown): agents.FileOperationError {
  const code = error instanceof SluiceError ? FILE_ERRORS.get(error.code) : undefined;
  if (code === undefined) {
    throw error;
  }
  return code;
}

function fileInfo(directory: string, { path, type, size, mtime }: Entry): agents.FileInfo {
  const isDirectory = type === "dir" || type === "mount";
  return {
    path: posix.join(directory, path) + (isDirectory ? "/" : ""),
    is_dir: isDirectory,
    size,
    modified_at: mtime?.toISOString(),
  };
}

/** A model may repeat the searched directory at the start of its glob. */
function relativeTo(directory: string, glob: string): string {
  const prefix = posix.join(directory, "/");
  return glob.startsWith(prefix) ? glob.slice(prefix.length) : glob;
}

function fromBase64(path: string, content: string): Buffer {
  // Buffer.from would pass over what is not base64, and the file would get other bytes than were meant.
  if (/[^\w\s+/=-]/.test(content)) {
    throw invalid(`${quote(path)} is a media file, so its content must be in base64`);
  }
  return Buffer.from(content, "base64");
}
