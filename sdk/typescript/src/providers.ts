/** Lists the enrolled hosts, and takes them out of service and back. */
import { providerRoute } from "./encode.js";
import type { Hub } from "./hub.js";
import type { CallOptions } from "./shared/options.js";
import { decodeTime } from "./shared/receipt.js";

/** An enrolled host. */
export interface Provider {
  name: string;
  /** "online", "offline", "draining", "cordoned", "held" or "revoked". */
  state: string;
  online: boolean;
  /** Whether the host is given no changes and no commands, whatever its state. */
  cordoned: boolean;
  /** How many works the host has been given that have not ended. */
  queueDepth: number;
  pool: string | undefined;
  /** Why the pool may not find some of the host's sandboxes. */
  poolWarning: string | undefined;
  /** The version of the host's agent. */
  version: string | undefined;
  hubVersion: string | undefined;
  /** Where the host last connected from. */
  address: string | undefined;
  ephemeral: boolean;
  enrolledAt: Date | undefined;
  seenAt: Date | undefined;
  certificateExpiresAt: Date | undefined;
}

export interface ProviderFilter extends CallOptions {
  /** A glob of the hosts' names. */
  name?: string;
  state?: string;
  pool?: string;
  /** A version, or "hub" for the agents that are older than the hub. */
  olderThan?: string;
}

export const PROVIDER_FILTERS = ["name", "state", "pool", "olderThan"] as const;

export function list(hub: Hub, { name, state, pool, olderThan }: ProviderFilter): AsyncGenerator<Provider, void> {
  return hub.items("/v1/providers", { name, state, pool, older_than: olderThan }, decodeProvider);
}

export async function show(hub: Hub, name: string): Promise<Provider> {
  return decodeProvider(await hub.call({ route: providerRoute(name) }));
}

type Action = "cordon" | "uncordon" | "drain" | "undrain" | "admit";

export async function change(hub: Hub, name: string, action: Action): Promise<Provider> {
  return decodeProvider(await hub.call({ method: "POST", route: `${providerRoute(name)}/${action}` }));
}

interface ProviderJson {
  name: string;
  state: string;
  online: boolean;
  cordoned?: true;
  queue_depth: number;
  pool?: string;
  pool_warning?: string;
  version?: string;
  hub_version?: string;
  address?: string;
  ephemeral?: true;
  enrolled_at: string;
  seen_at?: string;
  certificate_expires_at?: string;
}

function decodeProvider(json: ProviderJson): Provider {
  return {
    name: json.name,
    state: json.state,
    online: json.online,
    cordoned: json.cordoned ?? false,
    queueDepth: json.queue_depth,
    pool: json.pool,
    poolWarning: json.pool_warning,
    version: json.version,
    hubVersion: json.hub_version,
    address: json.address,
    ephemeral: json.ephemeral ?? false,
    enrolledAt: decodeTime(json.enrolled_at),
    seenAt: decodeTime(json.seen_at),
    certificateExpiresAt: decodeTime(json.certificate_expires_at),
  };
}
