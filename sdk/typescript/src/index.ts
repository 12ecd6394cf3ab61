/**
 * Move files into and out of untrusted sandboxes, and run commands in them.
 *
 * ```ts
 * const box = new Client().sandbox("job-7");
 * await box.upload("./src", "/work");
 * const result = await box.exec(["make", "test"], { workdir: "/work" });
 * await box.download("/outputs", "./results");
 * ```
 */
export type { AuditFilter, AuditRecord, Usage, UsageFilter, UsageGroup, WorkFilter } from "./activity.js";
export { Client } from "./client.js";
export type { ClientOptions } from "./config.js";
export type { Key, KeyOptions, LoginOptions, NewKey, Permission, RevokeKeyOptions, RotateKeyOptions } from "./keys.js";
export type * from "./models.js";
export type * from "./options.js";
export type { OutputOptions, Process, WaitOptions } from "./process.js";
export type { Provider, ProviderFilter } from "./providers.js";
export { withRequestId } from "./request-id.js";
export type { Sandbox } from "./sandbox.js";
export {
  AccessError,
  DigestMismatchError,
  NotFoundError,
  PlacementError,
  PreconditionFailedError,
  SandboxNotFoundError,
  SluiceError,
  UnavailableError,
} from "./shared/errors.js";
export type { CallOptions, Progress } from "./shared/options.js";
export type { Exit, Receipt, Skip, WaitingFor, WorkProgress } from "./shared/receipt.js";
