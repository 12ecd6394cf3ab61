/** Lists the entries of a tar from a sandbox or a bundle, under their exact names. */
import { fstatSync, readSync } from "node:fs";

import { Header } from "tar";

import { failure, messageOf, type SluiceError } from "../shared/errors.js";
import { fromBytes } from "../shared/names.js";
import { decodeRecords, padding, TAR_BLOCK } from "./pax.js";

const MAX_META_BYTES = 1 << 20;
/** The entries of these types describe other entries. */
const META_TYPES = ["ExtendedHeader", "GlobalExtendedHeader", "NextFileHasLongPath", "NextFileHasLongLinkpath"];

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
  return failure("bad_archive", `the archive is damaged or unsafe: ${reason}`);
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
    const header = readHeader(archive, offset, records);
    if (header.nullBlock) {
      return;
    }
    offset += TAR_BLOCK;
    const isMeta = META_TYPES.includes(header.type);
    const size = Number((isMeta ? undefined : records.get("size")) ?? header.size ?? 0);
    if (!Number.isSafeInteger(size) || size < 0 || offset + size > archiveSize) {
      throw badArchive("an entry is larger than the rest of it");
    }
    if (isMeta) {
      const described = readRecords(archive, header.type, offset, size);
      // GNU tar has one header for a long name and one for a long target. A PAX header has all records at once.
      records = header.type === "ExtendedHeader" ? described : new Map([...records, ...described]);
    } else {
      yield { ...describe(header, records), size, offset };
      records = new Map();
    }
    offset += size + padding(size);
  }
}

function readHeader(archive: number, offset: number, records: Map<string, string>): Header {
  const block = readExactly(archive, Buffer.alloc(TAR_BLOCK), offset);
  let header;
  try {
    // Beside a PAX record, a file's own header may have a name that ends in a slash, which would make it a directory.
    header = new Header(block, 0, records.has("path") ? { path: "entry" } : undefined);
  } catch (cause) {
    throw badArchive(messageOf(cause));
  }
  if (!header.nullBlock && !header.cksumValid) {
    throw badArchive("a header has a wrong checksum");
  }
  if (META_TYPES.includes(header.type)) {
    return header;
  }
  // The library decodes the names in a header as UTF-8, and a sparse file has a map among its bytes.
  const isMisread = (["path", "linkpath"] as const).some(
    (name) => !records.has(name) && header[name]?.includes("\uFFFD"),
  );
  const isSparse = header.type === "SparseFile" || [...records.keys()].some((key) => key.startsWith("GNU.sparse."));
  if (isMisread || isSparse || /^Old(Gnu|Extended)/.test(header.type)) {
    throw failure("bad_archive", "the archive has a sparse file, an obsolete header, or a raw name that is not UTF-8", {
      remedy: "Nothing was changed. `sluice bundle get` can fetch such a bundle.",
    });
  }
  return header;
}

/** Returns what an entry of one of the META_TYPES says about the next entry, in the form of PAX records. */
function readRecords(archive: number, type: Header["type"], offset: number, size: number): Map<string, string> {
  if (size > MAX_META_BYTES) {
    throw badArchive("a header is too large");
  }
  // git archive writes a global header with the commit's id. A host ignores such a header too.
  if (type === "GlobalExtendedHeader") {
    return new Map();
  }
  const content = readExactly(archive, Buffer.alloc(size), offset);
  if (type !== "ExtendedHeader") {
    // GNU tar ends a long name with a NUL.
    return new Map([[type === "NextFileHasLongPath" ? "path" : "linkpath", fromBytes(content).replace(/\0$/, "")]]);
  }
  const records = decodeRecords(content);
  if (records === undefined) {
    throw badArchive("a PAX header is damaged");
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
