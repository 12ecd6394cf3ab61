/** A sandbox client for the OpenAI Agents SDK. */
import * as agents from "@openai/agents-core/sandbox";
import { deserializeManifest } from "@openai/agents-core/sandbox/internal";

import type { Sandbox } from "../sandbox.js";
import { quote } from "../shared/errors.js";
import { checkManifest, unsupported } from "./manifest.js";
import { SluiceSandboxSession, type SluiceSessionState } from "./session.js";

export type { SluiceSandboxSession, SluiceSessionState };

/**
 * Attaches a SandboxAgent to an existing sandbox, as in `run(agent, input, { sandbox: { client } })`.
 *
 * Sluice neither creates nor destroys sandboxes. All sessions of one client share its sandbox, and leave their files
 * in it. A part of a manifest or an option that cannot be honoured is a SandboxUnsupportedFeatureError.
 */
export class SluiceSandboxClient implements agents.SandboxClient<agents.SandboxClientOptions, SluiceSessionState> {
  readonly backendId = "sluice";
  readonly #sandbox: Sandbox;

  constructor(sandbox: Sandbox) {
    this.#sandbox = sandbox;
  }

  /** Copies the manifest's entries into the sandbox. It copies one at a time, which meets any `concurrencyLimits`. */
  async create(
    args?: agents.SandboxClientCreateArgs | agents.Manifest,
    manifestOptions?: agents.SandboxClientOptions,
  ): Promise<SluiceSandboxSession> {
    const { manifest, options, snapshot, archiveLimits } = agents.normalizeSandboxClientCreateArgs(
      args,
      manifestOptions,
    );
    refuseOptions(options);
    if (snapshot && snapshot.type !== "noop") {
      throw unsupported("a snapshot", "The files stay in the sandbox, and download() copies them out.");
    }
    const { incarnation } = await this.#sandbox.info();
    const state = { sandbox: this.#sandbox.name, incarnation, manifest: new agents.Manifest({ root: manifest.root }) };
    const session = new SluiceSandboxSession(this.#sandbox, state);
    session.setArchiveLimits(archiveLimits);
    await session.applyManifest(manifest);
    session.state.manifest = manifest;
    return session;
  }

  /** Attaches again, and copies nothing. Saved state cannot lead the client to any sandbox but its own. */
  async resume(
    state: SluiceSessionState,
    options: agents.SandboxClientResumeOptions = {},
  ): Promise<SluiceSandboxSession> {
    refuseOptions(options.clientOptions);
    checkManifest(state.manifest);
    const { name } = this.#sandbox;
    if (state.sandbox !== name) {
      throw new agents.SandboxLifecycleError(
        `The session belongs to the sandbox ${quote(state.sandbox)}, not to ${quote(name)}.`,
      );
    }
    if (state.incarnation !== (await this.#sandbox.info()).incarnation) {
      throw new agents.SandboxLifecycleError(`The sandbox ${quote(name)} has been replaced since the session began.`);
    }
    const session = new SluiceSandboxSession(this.#sandbox, state);
    session.setArchiveLimits(options.archiveLimits);
    return session;
  }

  canPersistOwnedSessionState(): boolean {
    return true;
  }

  /** The framework adds the manifest. The variables are left out, and are resolved again from that manifest. */
  serializeSessionState({ sandbox, incarnation }: SluiceSessionState): Promise<Record<string, unknown>> {
    return Promise.resolve({ sandbox, incarnation });
  }

  async deserializeSessionState(saved: Record<string, unknown>): Promise<SluiceSessionState> {
    const { sandbox, incarnation } = saved;
    if (typeof sandbox !== "string" || typeof incarnation !== "string") {
      throw new agents.SandboxConfigurationError("The saved state is not that of a Sluice session.");
    }
    const manifest = deserializeManifest(saved.manifest as Record<string, unknown> | undefined);
    return { sandbox, incarnation, manifest, environment: await manifest.resolveEnvironment() };
  }
}

function refuseOptions(options: agents.SandboxClientOptions = {}): void {
  const [name] = Object.keys(options);
  if (name !== undefined) {
    throw unsupported(`the option ${quote(name)}`, "The sandbox exists already, so this client has no options.");
  }
}
