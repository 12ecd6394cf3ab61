/** Lists the entries of a tar that a sandbox has sent, under their exact names. */
import { fstatSync, readSync } from "node:fs";

import { Header } from "tar";

import { failure, messageOf, type SluiceError } from "../shared/errors.js";
import { decodeRecords, padding, TAR_BLOCK } from "./pax.js";

const MAX_PAX_BYTES = 1 << 20;

export interface Member {
  name: string;
  type: Header["type"];
  mode: number;
  /** This is undefined if a Date cannot hold the entry's time. */
  mtime: Date | undefined;
  /** The target of a symlink or a hard link. */
  target: string;
  size: number;
  /** Where in the archive the content starts. */
  offset: number;
}

export function badArchive(reason: string): SluiceError {
  return failure("bad_archive", `the sandbox's archive is damaged or unsafe: ${reason}`);
}

export function readExactly(archive: number, into: Buffer, offset: number): Buffer {
  if (readSync(archive, into, 0, into.length, offset) < into.length) {
    throw badArchive("it is cut short");
  }
  return into;
}

export function* members(archive: number): Generator<Member> {
  const archiveSize = fstatSync(archive).size;
  let offset = 0;
  let records = new Map<string, string>();
  for (;;) {
    const header = readHeader(archive, offset, records.has("path"));
    if (header.nullBlock) {
      return;
    }
    offset += TAR_BLOCK;
    const isMeta = header.type === "ExtendedHeader";
    const size = Number((isMeta ? undefined : records.get("size")) ?? header.size ?? 0);
    if (!Number.isSafeInteger(size) || size < 0 || offset + size > archiveSize) {
      throw badArchive("an entry is larger than the rest of it");
    }
    if (isMeta) {
      records = readRecords(archive, offset, size);
    } else {
      yield { ...describe(header, records), size, offset };
      records = new Map();
    }
    offset += size + padding(size);
  }
}

function readHeader(archive: number, offset: number, hasPaxPath: boolean): Header {
  const block = readExactly(archive, Buffer.alloc(TAR_BLOCK), offset);
  let header;
  try {
    // Beside a PAX record, a file's own header may have a name that ends in a slash, which would make it a directory.
    header = new Header(block, 0, hasPaxPath ? { path: "entry" } : undefined);
  } catch (cause) {
    throw badArchive(messageOf(cause));
  }
  if (!header.nullBlock && !header.cksumValid) {
    throw badArchive("a header has a wrong checksum");
  }
  // A host puts every name that is long or is not ASCII into a PAX record. Any other form would be misread here.
  if (/Long|^(Global|Old)Extended/.test(header.type) || [header.path, header.linkpath].join().includes("\uFFFD")) {
    throw badArchive("it is not a PAX tar");
  }
  return header;
}

function readRecords(archive: number, offset: number, size: number): Map<string, string> {
  const records = size <= MAX_PAX_BYTES ? decodeRecords(readExactly(archive, Buffer.alloc(size), offset)) : undefined;
  if (records === undefined) {
    throw badArchive("a PAX header is damaged or too large");
  }
  return records;
}

function describe(header: Header, records: Map<string, string>): Omit<Member, "size" | "offset"> {
  const mtime = records.has("mtime") ? new Date(1000 * Number(records.get("mtime"))) : header.mtime;
  return {
    name: records.get("path") ?? header.path ?? "",
    type: header.type,
    mode: header.mode ?? 0o644,
    mtime: Number.isNaN(mtime?.getTime()) ? undefined : mtime,
    target: records.get("linkpath") ?? header.linkpath ?? "",
  };
}
