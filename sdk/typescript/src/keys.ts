/** Describes, makes, rotates and revokes API keys. */
import { type ClientOptions, loadConfigWithoutKey } from "./config.js";
import { Connection } from "./connection.js";
import * as encode from "./encode.js";
import type { Request } from "./exchange.js";
import { beginCall, type Hub, idempotent } from "./hub.js";
import { invalid } from "./shared/errors.js";
import { type CallOptions, checkOptions } from "./shared/options.js";
import { decodeTime } from "./shared/receipt.js";

export type Permission = "read" | "write" | "exec" | "observe" | "admin";

/** An API key. */
export interface Key {
  id: string;
  name: string | undefined;
  allow: string[];
  /** The globs of the sandboxes to which the key is limited. If there are none, it may use every sandbox. */
  sandboxes: string[];
  /** The paths to which the key is limited. If there are none, it may use every path. */
  paths: string[];
  /** How many requests the key may make in a second. */
  rateLimit: number | undefined;
  /** The key's own quota, which takes the place of the hub's. */
  quotaBytes: number | undefined;
  /** The id of the key that made this one. */
  createdBy: string | undefined;
  /** The subject and the issuer of the OIDC token for which the key was given. */
  subject: string | undefined;
  createdAt: Date | undefined;
  expiresAt: Date | undefined;
  revokedAt: Date | undefined;
  /** When the key was last used, to within a minute. Only `keys` gives it. */
  usedAt: Date | undefined;
  rotatedAt: Date | undefined;
  /** Until this time, the hub accepts the secret that the key had before it was rotated. */
  graceEndsAt: Date | undefined;
  /** The ids of the keys that `revokeKey` has revoked together with this one. */
  alsoRevoked: string[];
}

/** A key that has just been made or rotated. The hub gives its secret only once. */
export interface NewKey extends Key {
  secret: string;
}

export interface KeyOptions extends CallOptions {
  /** The key is limited to the sandboxes that match this glob, or any of these. */
  sandbox?: string | readonly string[];
  /** The key is limited to these paths and what lies below them. It cannot have "exec", "observe" or "admin". */
  paths?: string | readonly string[];
  name?: string;
  ttlMs?: number;
  /** How many requests the key may make in a second. */
  rateLimit?: number;
  /** This takes the place of the hub's quota. */
  quotaBytes?: number;
}

export interface RotateKeyOptions extends CallOptions {
  /** How long the hub still accepts the old secret. The default is an hour, and it may be 0. */
  graceMs?: number;
}

export interface RevokeKeyOptions extends CallOptions {
  /** This also ends the keys that the key has made, those that they have made, and so on. */
  cascade?: boolean;
}

export type LoginOptions = Omit<ClientOptions, "key"> & CallOptions;

export const KEY_OPTIONS = ["sandbox", "paths", "name", "ttlMs", "rateLimit", "quotaBytes"] as const;

export async function whoami(hub: Hub): Promise<Key> {
  return decodeKey(await hub.call({ route: "/v1/whoami" }));
}

export function create(hub: Hub, allow: readonly Permission[], options: KeyOptions): Promise<NewKey> {
  const globs = scope("sandbox", options.sandbox);
  const json = {
    allow,
    // An older hub knows only the field for one glob.
    ...(globs.length === 1 ? { sandbox: globs[0] } : { sandboxes: globs }),
    paths: scope("paths", options.paths),
    name: options.name,
    ttl: encode.durationText(options.ttlMs),
    rate_limit: limit("rateLimit", options.rateLimit),
    quota_bytes: limit("quotaBytes", options.quotaBytes),
  };
  return obtainSecret(hub, idempotent({ method: "POST", route: "/v1/keys", json }));
}

export function list(hub: Hub): AsyncGenerator<Key, void> {
  return hub.items("/v1/keys", {}, decodeKey);
}

export function rotate(hub: Hub, id: string, { graceMs }: RotateKeyOptions): Promise<NewKey> {
  const json = { grace: graceMs === 0 ? "0s" : encode.durationText(graceMs) };
  return obtainSecret(hub, idempotent({ method: "POST", route: `${encode.recordRoute("keys", id)}/rotate`, json }));
}

export async function revoke(hub: Hub, id: string, { cascade }: RevokeKeyOptions): Promise<Key> {
  return decodeKey(await hub.call({ method: "DELETE", route: encode.recordRoute("keys", id), query: { cascade } }));
}

export async function login(token: string, options: LoginOptions): Promise<NewKey> {
  checkOptions(options, ["url", "caFile", "configFile", "signal"]);
  if (typeof token !== "string") {
    throw invalid("the OIDC token is not a string", 'Read its file with the encoding "utf8".');
  }
  const connection = new Connection(loadConfigWithoutKey(options));
  try {
    const hub = beginCall(connection, { signal: options.signal });
    return await obtainSecret(hub, { method: "POST", route: "/v1/login", json: { token: token.trim() } });
  } finally {
    await connection.close();
  }
}

async function obtainSecret(hub: Hub, request: Request): Promise<NewKey> {
  const json = await hub.call<KeyJson & { key: string }>(request);
  return { ...decodeKey(json), secret: json.key };
}

function scope(name: string, given: string | readonly string[] | undefined): readonly string[] {
  const values = encode.patterns(given);
  // An empty variable or an empty array must not give a key to everything.
  if (given !== undefined && (values.length === 0 || !values.every(Boolean))) {
    throw invalid(`${name} is empty, or has an empty value`, "Leave it out for a key without this limit.");
  }
  return values;
}

function limit(name: string, given: number | undefined): number | undefined {
  // The hub would take a zero for no limit at all.
  if (given !== undefined && !(given > 0)) {
    throw invalid(`${name} must be positive`, "Leave it out for the limit of the key that makes this one.");
  }
  return given;
}

interface KeyJson {
  id: string;
  name?: string;
  allow: string[];
  sandbox?: string;
  sandboxes?: string[];
  paths?: string[];
  rate_limit?: number;
  quota_bytes?: number;
  created_by?: string;
  subject?: string;
  created_at?: string;
  expires_at?: string;
  revoked_at?: string;
  used_at?: string;
  rotated_at?: string;
  grace_ends_at?: string;
  also_revoked?: string[];
}

function decodeKey(json: KeyJson): Key {
  return {
    id: json.id,
    name: json.name,
    allow: json.allow,
    // An older hub sends its one glob, and no list.
    sandboxes: json.sandboxes ?? (json.sandbox ? [json.sandbox] : []),
    paths: json.paths ?? [],
    rateLimit: json.rate_limit,
    quotaBytes: json.quota_bytes,
    createdBy: json.created_by,
    subject: json.subject,
    createdAt: decodeTime(json.created_at),
    expiresAt: decodeTime(json.expires_at),
    revokedAt: decodeTime(json.revoked_at),
    usedAt: decodeTime(json.used_at),
    rotatedAt: decodeTime(json.rotated_at),
    graceEndsAt: decodeTime(json.grace_ends_at),
    alsoRevoked: json.also_revoked ?? [],
  };
}
