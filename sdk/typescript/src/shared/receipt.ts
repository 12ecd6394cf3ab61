import { failure, type SluiceError } from "./errors.js";
import { exactText } from "./names.js";

/** An entry that a copy, a listing or a search left out. */
export interface Skip {
  path: string;
  /** The code with which a strict copy would have failed, such as "not_regular". */
  reason: string;
  detail: string;
}

/** How a command ended. */
export interface Exit {
  type: "exit";
  code: number;
  /** "timeout", "signal", "memory" or "not_started", if one of them was observed. */
  cause: string | undefined;
  signal: string | undefined;
  message: string | undefined;
  /** Whether the host's `max_output_bytes` cut stdout short. */
  stdoutCut: boolean;
  stderrCut: boolean;
}

/** The bytes of an open work on each hop, after any compression. A count is undefined if the hub cannot tell it. */
export interface WorkProgress {
  /** The bytes that have passed between the caller and the hub. */
  clientBytes: number | undefined;
  /** The bytes that have passed between the hub and the sandbox's host. */
  hostBytes: number | undefined;
  /** The bytes that must pass on each hop. */
  totalBytes: number | undefined;
}

/** What keeps an open work from going on. */
export interface WaitingFor {
  /** "caller", "link", "slot", "engine" or "work". */
  reason: string;
  /** The id of the other work, if the reason is "work". */
  work: string | undefined;
}

/** How a work stands, or how it ended. */
export interface Receipt {
  id: string;
  kind: string;
  /** "pending", "staged", "running", "done", "failed" or "canceled". */
  state: string;
  /** Whether the state is final. */
  ended: boolean;
  sandbox: string;
  path: string;
  files: number;
  bytes: number;
  /** The digest of the file, or of the archive in which a directory travelled. */
  sha256: string | undefined;
  /** The first 1,000 entries that were left out. */
  skipped: Skip[];
  skippedTotal: number;
  warning: string | undefined;
  /** The arguments of a command. */
  args: string[];
  exit: Exit | undefined;
  error: SluiceError | undefined;
  createdAt: Date | undefined;
  /** The id of the API key that submitted the work. */
  key: string | undefined;
  keyName: string | undefined;
  requestId: string | undefined;
  /** Only a work that has not ended has `progress` and `waitingFor`. */
  progress: WorkProgress | undefined;
  waitingFor: WaitingFor | undefined;
}

export interface ReceiptJson {
  id: string;
  kind: string;
  state: string;
  sandbox: string;
  path?: string;
  path_b64?: string;
  files: number;
  bytes: number;
  sha256?: string;
  skipped: { path: string; path_b64?: string; reason: string; detail?: string }[];
  skipped_total: number;
  limits?: string[];
  warning?: string;
  command?: { args?: string[] };
  exit?: { code: number; cause?: string; signal?: string; message?: string; stdout_cut?: true; stderr_cut?: true };
  error?: ErrorJson;
  created_at?: string;
  key?: string;
  key_name?: string;
  request_id?: string;
  progress?: { client_bytes?: number; host_bytes?: number; total_bytes?: number };
  waiting_for?: { reason: string; work?: string };
}

/** A problem document, or the error in a receipt or a stream. */
export interface ErrorJson {
  code: string;
  message?: string;
  detail?: string;
  remedy?: string;
  retryable?: boolean;
  receipt?: ReceiptJson;
}

export function decodeTime(text: string | undefined): Date | undefined {
  const time = new Date(text ?? NaN);
  // A guest can give a file a time that a Date cannot hold.
  return Number.isNaN(time.getTime()) ? undefined : time;
}

export function decodeError(json: ErrorJson): SluiceError {
  const details = { remedy: json.remedy, retryable: json.retryable };
  const error = failure(json.code, json.message ?? json.detail ?? "", details);
  error.receipt = json.receipt && decodeReceipt(json.receipt);
  return error;
}

export function decodeReceipt(json: ReceiptJson): Receipt {
  return {
    id: json.id,
    kind: json.kind,
    state: json.state,
    ended: ["done", "failed", "canceled"].includes(json.state),
    sandbox: json.sandbox,
    path: exactText(json.path, json.path_b64),
    files: json.files,
    bytes: json.bytes,
    sha256: json.sha256,
    skipped: json.skipped.map((skip) => ({
      path: exactText(skip.path, skip.path_b64),
      reason: skip.reason,
      detail: skip.detail ?? "",
    })),
    skippedTotal: json.skipped_total,
    warning: json.warning,
    args: json.command?.args ?? [],
    exit: json.exit && {
      type: "exit",
      code: json.exit.code,
      cause: json.exit.cause,
      signal: json.exit.signal,
      message: json.exit.message,
      stdoutCut: json.exit.stdout_cut ?? false,
      stderrCut: json.exit.stderr_cut ?? false,
    },
    error: json.error && decodeError(json.error),
    createdAt: decodeTime(json.created_at),
    key: json.key,
    keyName: json.key_name,
    requestId: json.request_id,
    progress: json.progress && {
      clientBytes: json.progress.client_bytes,
      hostBytes: json.progress.host_bytes,
      totalBytes: json.progress.total_bytes,
    },
    waitingFor: json.waiting_for && { reason: json.waiting_for.reason, work: json.waiting_for.work },
  };
}

/** Returns a receipt, or throws its failure. */
export function checked(receipt: Receipt): Receipt {
  if (receipt.error === undefined) {
    return receipt;
  }
  // A copy is thrown, because an error that is inside its own receipt could not be logged as JSON.
  const { code, message, remedy, retryable } = receipt.error;
  const error = failure(code, message, { remedy, retryable });
  error.receipt = receipt;
  throw error;
}
