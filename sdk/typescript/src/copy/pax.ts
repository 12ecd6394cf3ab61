/**
 * Reads and writes the records of a PAX header, in which a tar keeps long or unusual names and exact times.
 *
 * The tar library's own reader drops a record that has a line break or a byte that is not UTF-8. The entry would then
 * silently get another name.
 */
import { Header, type HeaderData } from "tar";

import * as encode from "../encode.js";
import { fromBytes } from "../shared/names.js";

export const TAR_BLOCK = 512;
const SPACE = 0x20;

export function padding(size: number): number {
  return (TAR_BLOCK - (size % TAR_BLOCK)) % TAR_BLOCK;
}

export function headerBlock(fields: HeaderData): Buffer {
  const block = Buffer.alloc(TAR_BLOCK);
  new Header(fields).encode(block);
  return block;
}

/** Returns an entry whose content describes the entry after it. */
export function metaEntry(type: HeaderData["type"], content: Buffer): Buffer {
  const header = headerBlock({ path: "meta", type, size: content.length });
  return Buffer.concat([header, content, Buffer.alloc(padding(content.length))]);
}

export function encodeRecords(records: Record<string, string>): Buffer {
  const encoded = Object.entries(records).flatMap(([key, value]) => {
    const record = encode.bytes(` ${key}=${value}\n`);
    // A record starts with its length, which counts its own digits.
    const estimate = record.length + String(record.length).length;
    return [Buffer.from(String(record.length + String(estimate).length)), record];
  });
  return Buffer.concat(encoded);
}

/** Returns nothing if the records are damaged. */
export function decodeRecords(content: Buffer): Map<string, string> | undefined {
  const records = new Map<string, string>();
  let rest = content;
  while (rest.length > 0) {
    const space = rest.indexOf(SPACE);
    const length = Number(rest.toString("latin1", 0, space));
    const isWhole = Number.isInteger(length) && length > space && length <= rest.length;
    const [, key, value] =
      (isWhole ? /^([^=]+)=(.*)\n$/s.exec(fromBytes(rest.subarray(space + 1, length))) : null) ?? [];
    if (key === undefined || value === undefined) {
      return undefined;
    }
    records.set(key, value);
    rest = rest.subarray(length);
  }
  return records;
}
