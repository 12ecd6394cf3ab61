/** Keeps the text that a model is given within bounds. */
import type { ReadResult } from "deepagents";

import type { Sandbox } from "../sandbox.js";
import { invalid, quote } from "../shared/errors.js";

const MAX_PAGE_BYTES = 256 << 10;
const MAX_LINE_CHARACTERS = 2000;
const MAX_OUTPUT_BYTES = 64 << 10;
const LINE_WAS_CUT = " [the rest of this line was cut]";

export function shortLine(text: string, isCut: boolean): string {
  const shown = text.slice(0, MAX_LINE_CHARACTERS);
  // The trip through UTF-8 replaces the stand-ins for stray bytes, which a model's API would refuse.
  return Buffer.from(shown).toString() + (isCut || shown !== text ? LINE_WAS_CUT : "");
}

/** Reads `limit` lines after the first `offset`, or as many of them as fit in a page. */
export async function readPage(sandbox: Sandbox, path: string, offset: number, limit: number): Promise<ReadResult> {
  const chunks = [];
  let size = 0;
  // One more line is asked for, to learn whether the file goes on.
  for await (const chunk of sandbox.readStream(path, { lines: [offset + 1, offset + limit + 1], followLinks: true })) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > MAX_PAGE_BYTES) {
      break;
    }
  }
  const page = Buffer.concat(chunks).subarray(0, MAX_PAGE_BYTES);
  if (page.includes(0)) {
    throw invalid(`${quote(path)} is a binary file`);
  }
  if (size === 0 && offset > 0) {
    throw invalid(`${quote(path)} has no more than ${offset} lines`);
  }
  if (size === 0) {
    return { content: "", totalLines: 0 };
  }
  const isCut = size > MAX_PAGE_BYTES;
  const lines = page.toString().split("\n");
  const unfinished = lines.pop() ?? "";
  if (isCut && lines.length === 0) {
    lines.push(unfinished + LINE_WAS_CUT);
  } else if (!isCut && unfinished !== "") {
    lines.push(unfinished);
  }
  const shown = lines.slice(0, limit);
  const endLine = offset + shown.length;
  const rest = isCut || lines.length > limit ? { nextOffset: endLine } : { totalLines: endLine };
  return { content: shown.join("\n"), startLine: offset + 1, endLine, ...rest };
}

/** Keeps the start and the end of a command's output. */
export class Transcript {
  #start = Buffer.alloc(0);
  #end = Buffer.alloc(0);
  #size = 0;

  append(data: Buffer): void {
    const half = MAX_OUTPUT_BYTES / 2;
    const room = half - this.#start.length;
    this.#start = Buffer.concat([this.#start, data.subarray(0, room)]);
    this.#end = Buffer.concat([this.#end, data.subarray(room)]).subarray(-half);
    this.#size += data.length;
  }

  get isCut(): boolean {
    return this.#size > MAX_OUTPUT_BYTES;
  }

  toString(): string {
    const note = this.isCut ? `\n[${this.#size - MAX_OUTPUT_BYTES} bytes of output were cut here]\n` : "";
    return Buffer.concat([this.#start, Buffer.from(note), this.#end]).toString();
  }
}
