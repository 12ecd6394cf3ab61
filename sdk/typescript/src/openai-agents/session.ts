import { posix } from "node:path";

import type { Editor, ToolOutputImage } from "@openai/agents-core";
import * as agents from "@openai/agents-core/sandbox";
import {
  assertViewImageByteLength,
  formatExecResponse,
  imageOutputFromBytes,
  MAX_VIEW_IMAGE_BYTES,
  mergeManifestDelta,
} from "@openai/agents-core/sandbox/internal";

import type { Entry } from "../models.js";
import type { Sandbox } from "../sandbox.js";
import { failure, hasCode, quote } from "../shared/errors.js";
import { SluiceEditor } from "./editor.js";
import { checkManifest, materialize, refuseRunAs, unsupported } from "./manifest.js";
import { Shell } from "./shell.js";

const MAX_READ_BYTES = 256 << 20;

/** What a session keeps. It has neither the key nor the hub's address. */
export interface SluiceSessionState extends agents.SandboxSessionState {
  sandbox: string;
  /** This tells the sandbox from a later one of the same name. */
  incarnation: string;
}

/** An agent's use of a sandbox. File operations stay in the workspace and the granted paths, and follow no symlink. */
export class SluiceSandboxSession implements agents.SandboxSession<SluiceSessionState> {
  state: SluiceSessionState;
  readonly #sandbox: Sandbox;
  readonly #shell: Shell;

  /** @internal */
  constructor(sandbox: Sandbox, state: SluiceSessionState) {
    this.state = state;
    this.#sandbox = sandbox;
    this.#shell = new Shell(sandbox);
  }

  /** Tells whether the sandbox is still there, and can run commands. */
  async running(): Promise<boolean> {
    try {
      const { incarnation, state = "running" } = await this.#sandbox.info();
      return incarnation === this.state.incarnation && state === "running";
    } catch (error) {
      if (hasCode(error, "sandbox_not_found")) {
        return false;
      }
      throw error;
    }
  }

  async exec(args: agents.ExecCommandArgs): Promise<agents.SandboxExecResult> {
    return this.#shell.start(args, this.#resolve(args.workdir).path, this.state.environment);
  }

  async execCommand(args: agents.ExecCommandArgs): Promise<string> {
    return formatExecResponse(await this.exec(args));
  }

  async writeStdin(args: agents.WriteStdinArgs): Promise<string> {
    return formatExecResponse(await this.#shell.write(args));
  }

  supportsPty(): boolean {
    return true;
  }

  createEditor(runAs?: string): Editor {
    refuseRunAs(runAs);
    return new SluiceEditor(this.#sandbox, (path) => this.#resolve(path, { forWrite: true }).path);
  }

  async viewImage({ path, runAs }: agents.ViewImageArgs): Promise<ToolOutputImage> {
    const bytes = await this.readFile({ path, runAs, maxBytes: MAX_VIEW_IMAGE_BYTES + 1 });
    assertViewImageByteLength(path, bytes.length);
    return imageOutputFromBytes(path, bytes);
  }

  /** Reads the first `maxBytes` of a file, or all of a file of up to 256 MiB. */
  async readFile({ path, runAs, maxBytes }: agents.ReadFileArgs): Promise<Uint8Array> {
    refuseRunAs(runAs);
    const length = maxBytes ?? MAX_READ_BYTES + 1;
    const content = await this.#sandbox.read(this.#resolve(path).path, { length }).catch(rethrowForFramework);
    if (maxBytes === undefined && content.length > MAX_READ_BYTES) {
      throw failure("limit_exceeded", `${quote(path)} is larger than ${MAX_READ_BYTES} bytes`, {
        remedy: "Give maxBytes.",
      });
    }
    return content;
  }

  async listDir({ path, runAs }: agents.ListDirectoryArgs): Promise<agents.SandboxDirectoryEntry[]> {
    refuseRunAs(runAs);
    const directory = this.#resolve(path);
    const entries: agents.SandboxDirectoryEntry[] = [];
    try {
      for await (const entry of this.#sandbox.list(directory.path)) {
        const shown = posix.join(directory.workspaceRelativePath ?? directory.path, entry.path);
        entries.push({ name: entry.path, path: shown, type: typeOf(entry) });
      }
    } catch (error) {
      rethrowForFramework(error);
    }
    return entries;
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#stat(path, runAs)) !== undefined;
  }

  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    const entry = await this.#stat(path, runAs);
    return entry !== undefined && typeOf(entry) === "dir";
  }

  async materializeEntry({ path, entry, runAs }: agents.MaterializeEntryArgs): Promise<void> {
    const { workspaceRelativePath } = this.#resolve(path, { forWrite: true });
    if (workspaceRelativePath === undefined) {
      throw unsupported(`an entry at ${quote(path)}`, "Give a path inside the workspace.");
    }
    const { root } = this.state.manifest;
    await this.applyManifest(new agents.Manifest({ root, entries: { [workspaceRelativePath]: entry } }), runAs);
  }

  async applyManifest(manifest: agents.Manifest, runAs?: string): Promise<void> {
    refuseRunAs(runAs);
    checkManifest(manifest);
    const { root } = this.state.manifest;
    if (![root, new agents.Manifest().root].includes(manifest.root)) {
      throw unsupported(`a new root for a session whose root is ${quote(root)}`, "Create another session.");
    }
    const environment = await manifest.resolveEnvironment();
    await materialize(this.#sandbox, manifest, mergeManifestDelta(this.state.manifest, manifest));
    this.state.manifest = mergeManifestDelta(this.state.manifest, manifest);
    this.state.environment = { ...this.state.environment, ...environment };
  }

  /** A session makes no archives, so it refuses limits for them. */
  setArchiveLimits(limits?: agents.SandboxArchiveLimits | null): void {
    if (limits) {
      throw unsupported("archiveLimits", "Set [limits] in client.toml and agent.toml.");
    }
  }

  /** Ends the session's commands. The sandbox and its files stay. */
  close(): Promise<void> {
    return this.#shell.stop();
  }

  #resolve(path: string | undefined, options?: agents.ResolveSandboxPathOptions): agents.ResolvedSandboxPath {
    const { root, extraPathGrants } = this.state.manifest;
    return new agents.WorkspacePathPolicy({ root, extraPathGrants }).resolve(path, options);
  }

  async #stat(path: string, runAs: string | undefined): Promise<Entry | undefined> {
    refuseRunAs(runAs);
    try {
      return await this.#sandbox.stat(this.#resolve(path).path);
    } catch (error) {
      if (hasCode(error, "not_found", "not_a_directory")) {
        return undefined;
      }
      throw error;
    }
  }
}

function typeOf({ type }: Entry): agents.SandboxDirectoryEntry["type"] {
  if (type === "dir" || type === "mount") {
    return "dir";
  }
  return type === "file" ? "file" : "other";
}

/** The framework's memory and skills know a missing file by this class. */
function rethrowForFramework(error: unknown): never {
  throw hasCode(error, "not_found") ? new agents.SandboxWorkspaceReadNotFoundError(error.message) : error;
}
