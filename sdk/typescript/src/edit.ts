/** Replaces a text in a file without losing the change of another editor. */
import { createHash } from "node:crypto";

import * as encode from "./encode.js";
import type { EditReceipt } from "./models.js";
import type { EditOptions } from "./options.js";
import type { Sandbox } from "./sandbox.js";
import { sleep } from "./shared/backoff.js";
import { failure, hasCode, invalid } from "./shared/errors.js";

/** An edit holds the file in memory. */
const MAX_SIZE = 16 << 20;
/** How long an edit keeps trying while others change the file. */
const TIMEOUT_MS = 120_000;

export async function edit(
  sandbox: Sandbox,
  path: string,
  oldText: string,
  newText: string,
  { replaceAll = false, ...options }: EditOptions,
): Promise<EditReceipt> {
  if (!oldText) {
    throw invalid("the text to replace is empty", "Give some text that is in the file, or use write().");
  }
  if (typeof (newText as unknown) !== "string") {
    throw invalid("the new text is not a string", 'Give "" to remove the old text.');
  }
  const deadline = performance.now() + TIMEOUT_MS;
  for (;;) {
    try {
      const owner = await sandbox.stat(path, options);
      const before = await sandbox.read(path, { ...options, length: MAX_SIZE + 1 });
      const { after, replacements } = replaceText(before, oldText, newText, replaceAll);
      const ifMatch = createHash("sha256").update(before).digest("hex");
      return { ...(await sandbox.write(path, after, { ...options, owner, ifMatch })), replacements };
    } catch (error) {
      if (!hasCode(error, "precondition_failed", "source_changed") || performance.now() > deadline) {
        throw error;
      }
    }
    await sleep(50 * Math.random(), options.signal);
  }
}

function replaceText(before: Buffer, oldText: string, newText: string, replaceAll: boolean) {
  if (before.length > MAX_SIZE) {
    throw failure("limit_exceeded", `the file is larger than an edit's limit of ${MAX_SIZE} bytes`, {
      remedy: "Read it, change it, and write it with ifMatch.",
    });
  }
  // In Latin-1 each byte is one character, so the bytes that are not replaced stay as they are in any encoding.
  const content = before.toString("latin1");
  const usesCrlf = content.includes("\n") && !/(?<!\r)\n/.test(content);
  const asInFile = (text: string) => encode.bytes(usesCrlf ? text.replace(/\r?\n/g, "\r\n") : text).toString("latin1");
  const wanted = asInFile(oldText);
  if (!content.includes(wanted)) {
    throw failure("conflict", "the text to replace is not in the file", {
      remedy: "Nothing was changed. Read the file again, and match its text exactly, spaces included.",
    });
  }
  if (content.indexOf(wanted) !== content.lastIndexOf(wanted) && !replaceAll) {
    throw failure("conflict", "the text to replace is in the file more than once", {
      remedy: "Nothing was changed. Include more of the text around it, or replace all.",
    });
  }
  const parts = content.split(wanted);
  return { after: Buffer.from(parts.join(asInFile(newText)), "latin1"), replacements: parts.length - 1 };
}
