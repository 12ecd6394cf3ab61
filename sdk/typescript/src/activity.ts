/** Shows what the hub is doing and has done: works, audit records and usage. */
import * as encode from "./encode.js";
import type { Hub } from "./hub.js";
import { invalid } from "./shared/errors.js";
import type { CallOptions } from "./shared/options.js";
import { decodeReceipt, decodeTime, type Receipt } from "./shared/receipt.js";

/** The hub adds up all the records again for each page of usage, so the pages are large. */
const USAGE_PAGE_SIZE = 20_000;

/** One line of the audit log. */
export interface AuditRecord {
  time: Date | undefined;
  event: string;
  /** The id of the caller's API key. */
  key: string | undefined;
  keyName: string | undefined;
  /** The caller's IP address, which the log calls "from". */
  address: string | undefined;
  requestId: string | undefined;
  work: string | undefined;
  kind: string | undefined;
  sandbox: string | undefined;
  path: string | undefined;
  /** The whole record as the hub has sent it. Each event has further fields of its own. */
  fields: Record<string, unknown>;
}

/** The sums of the works that have ended, for one key, one sandbox or one host. */
export interface Usage {
  key: string | undefined;
  keyName: string | undefined;
  sandbox: string | undefined;
  provider: string | undefined;
  calls: number;
  failures: number;
  /** The sum of `bytesIn` and `bytesOut`. */
  bytes: number;
  /** The bytes of files that went towards sandboxes. */
  bytesIn: number;
  /** The bytes of files, and of commands' output, that came from sandboxes. */
  bytesOut: number;
}

export type UsageGroup = "key" | "sandbox" | "provider";

interface Filter extends CallOptions {
  /** A glob of sandboxes. */
  sandbox?: string;
  /** The id of an API key. */
  key?: string;
}

export interface WorkFilter extends Filter {
  /** This chooses the works that have not ended. */
  open?: boolean;
  state?: string;
  kind?: string;
  provider?: string;
  requestId?: string;
}

export interface UsageFilter extends Filter {
  since?: Date;
  until?: Date;
}

export interface AuditFilter extends UsageFilter {
  /** This chooses all that has read or changed the path or anything below it, or may have. */
  path?: string;
  event?: string;
}

export const WORK_FILTERS = ["open", "state", "kind", "sandbox", "provider", "key", "requestId"] as const;
export const USAGE_FILTERS = ["sandbox", "key", "since", "until"] as const;
export const AUDIT_FILTERS = [...USAGE_FILTERS, "path", "event"] as const;

export function works(hub: Hub, filter: WorkFilter): AsyncGenerator<Receipt, void> {
  const { open, state, kind, provider, requestId } = filter;
  const query = { ...sharedQuery(filter), open, state, kind, provider, request_id: requestId };
  return hub.items("/v1/work", query, decodeReceipt);
}

export function audit(hub: Hub, filter: AuditFilter): AsyncGenerator<AuditRecord, void> {
  const path = filter.path === undefined ? undefined : encode.guestPath(filter.path);
  return hub.items("/v1/audit", { ...sharedQuery(filter), path, event: filter.event }, decodeAuditRecord);
}

export function usage(hub: Hub, by: UsageGroup, filter: UsageFilter): AsyncGenerator<Usage, void> {
  return hub.items("/v1/usage", { ...sharedQuery(filter), by, limit: USAGE_PAGE_SIZE }, decodeUsage);
}

function sharedQuery({ sandbox, key, since, until }: UsageFilter): encode.Query {
  return {
    sandbox,
    key: key === undefined ? undefined : encode.recordId(key),
    since: timeText("since", since),
    until: timeText("until", until),
  };
}

function timeText(name: string, time: Date | undefined): string | undefined {
  if (time !== undefined && (!(time instanceof Date) || Number.isNaN(time.getTime()))) {
    throw invalid(`the option ${name} is not a valid Date`);
  }
  return time?.toISOString();
}

interface AuditJson extends Record<string, unknown> {
  time: string;
  event: string;
  key?: string;
  key_name?: string;
  from?: string;
  request_id?: string;
  work?: string;
  kind?: string;
  sandbox?: string;
  path?: string;
}

function decodeAuditRecord(json: AuditJson): AuditRecord {
  return {
    time: decodeTime(json.time),
    event: json.event,
    key: json.key,
    keyName: json.key_name,
    address: json.from,
    requestId: json.request_id,
    work: json.work,
    kind: json.kind,
    sandbox: json.sandbox,
    path: json.path,
    fields: json,
  };
}

interface UsageJson {
  key?: string;
  key_name?: string;
  sandbox?: string;
  provider?: string;
  calls: number;
  failures: number;
  bytes: number;
  bytes_in: number;
  bytes_out: number;
}

function decodeUsage(json: UsageJson): Usage {
  return {
    key: json.key,
    keyName: json.key_name,
    sandbox: json.sandbox,
    provider: json.provider,
    calls: json.calls,
    failures: json.failures,
    bytes: json.bytes,
    bytesIn: json.bytes_in,
    bytesOut: json.bytes_out,
  };
}
