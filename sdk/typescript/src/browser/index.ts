/**
 * Transfers a file through the link of a ticket, in a browser. This entry needs no key and nothing of Node.
 *
 * The hub must list the page's origin in `cors_origins`.
 */
export {
  AccessError,
  DigestMismatchError,
  NotFoundError,
  SandboxNotFoundError,
  SluiceError,
  UnavailableError,
} from "../shared/errors.js";
export type { Progress } from "../shared/options.js";
export type { Receipt, Skip } from "../shared/receipt.js";
export { download } from "./download.js";
export type { TransferOptions } from "./transfer.js";
export { upload } from "./upload.js";
