/** Turns the hub's JSON into values. It passes over the fields that it does not know. */
import type { Bundle, Entry, Gap, Output, SandboxDetails, SandboxSummary, SearchResult, Ticket } from "./models.js";
import { exactText } from "./shared/names.js";
import { decodeReceipt, decodeTime, type ReceiptJson } from "./shared/receipt.js";

export interface EntryJson {
  path: string;
  path_b64?: string;
  type: string;
  size: number;
  mode: string;
  mtime?: string;
  uid: number;
  gid: number;
  target?: string;
  target_b64?: string;
  etag?: string;
  sha256?: string;
}

export function entry(json: EntryJson): Entry {
  return {
    path: exactText(json.path, json.path_b64),
    type: json.type,
    size: json.size,
    mode: parseInt(json.mode, 8),
    mtime: decodeTime(json.mtime),
    uid: json.uid,
    gid: json.gid,
    target: exactText(json.target, json.target_b64) || undefined,
    etag: json.etag,
    sha256: json.sha256,
  };
}

interface SearchJson {
  items: {
    path: string;
    path_b64?: string;
    line: number;
    text?: string;
    text_b64?: string;
    context?: true;
    cut?: true;
  }[];
  truncated: boolean;
  receipt: ReceiptJson;
}

export function searchResult(json: SearchJson): SearchResult {
  const { skipped, skippedTotal } = decodeReceipt(json.receipt);
  const matches = json.items.map((match) => ({
    path: exactText(match.path, match.path_b64),
    line: match.line,
    text: exactText(match.text, match.text_b64),
    context: match.context ?? false,
    cut: match.cut ?? false,
  }));
  return { matches, truncated: json.truncated, limits: json.receipt.limits ?? [], skipped, skippedTotal };
}

/** A line of a watch or of a followed file. */
export interface EventJson {
  event?: string;
  path?: string;
  path_b64?: string;
  data_b64?: string;
  cursor?: string;
}

/** A line of a command's output. A heartbeat has none of the fields. */
export interface OutputJson {
  stdout?: string;
  stdout_b64?: string;
  stderr?: string;
  stderr_b64?: string;
  gap?: { bytes?: number };
  offset?: number;
}

export function* output(json: OutputJson): Generator<Output | Gap> {
  if (json.gap) {
    yield { type: "gap", bytes: json.gap.bytes };
  }
  for (const type of ["stdout", "stderr"] as const) {
    const encoded = json[`${type}_b64`];
    const data = encoded ? Buffer.from(encoded, "base64") : Buffer.from(json[type] ?? "");
    if (data.length > 0) {
      yield { type, data, offset: json.offset ?? 0 };
    }
  }
}

type PathJson = string | { b64: string };

function path(json: PathJson): string {
  return typeof json === "string" ? json : exactText(undefined, json.b64);
}

interface SandboxJson extends SandboxSummary {
  user?: { uid: number; gid: number };
  workdir: PathJson;
  mounts: PathJson[];
}

export function sandboxSummary({ name, provider, source, incarnation, state, pool }: SandboxSummary): SandboxSummary {
  return { name, provider, source, incarnation, state, pool };
}

export function sandboxDetails(json: SandboxJson): SandboxDetails {
  const { uid, gid } = json.user ?? {};
  return { ...sandboxSummary(json), uid, gid, workdir: path(json.workdir), mounts: json.mounts.map(path) };
}

interface BundleJson {
  id: string;
  name?: string;
  key: string;
  format: string;
  filename?: PathJson;
  size: number;
  sha256: string;
  source?: string;
  temporary?: true;
  created_at: string;
  expires_at: string;
}

export function bundle(json: BundleJson): Bundle {
  return {
    id: json.id,
    name: json.name,
    key: json.key,
    format: json.format,
    filename: json.filename && path(json.filename),
    size: json.size,
    sha256: json.sha256,
    source: json.source,
    temporary: json.temporary ?? false,
    createdAt: decodeTime(json.created_at),
    expiresAt: decodeTime(json.expires_at),
  };
}

interface TicketJson extends Omit<Ticket, "expiresAt"> {
  expires_at: string;
}

export function ticket({ link, url, token, work, expires_at }: TicketJson): Ticket {
  return { link, url, token, work, expiresAt: decodeTime(expires_at) };
}
