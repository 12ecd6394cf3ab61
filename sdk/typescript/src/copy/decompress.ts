/** Reads a bundle that the hub keeps compressed. Its bytes may be hostile, so the memory for them is bounded. */
import { readSync } from "node:fs";
import type { FileHandle } from "node:fs/promises";
import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";

import { ZSTDDecoder } from "zstddec/stream";

import { failure, messageOf } from "../shared/errors.js";
import { isSystemError } from "./disk.js";
import { TAR_BLOCK } from "./pax.js";

export type Compression = "gzip" | "zstd";

const PIECE_SIZE = 64 << 10;
const TAR_MAGIC_OFFSET = 257;

/** Tells from its first bytes how a tar is compressed. The hub does not know that of a tar that curl has uploaded. */
export async function compressionOfTar(file: FileHandle): Promise<Compression | undefined> {
  const { buffer } = await file.read(Buffer.alloc(TAR_BLOCK), 0, TAR_BLOCK, 0);
  // A plain tar starts with a file's name, which may look like any magic number.
  if (buffer.toString("latin1").startsWith("ustar", TAR_MAGIC_OFFSET)) {
    return undefined;
  }
  const magic = buffer.toString("hex", 0, 4);
  if (magic.startsWith("1f8b")) {
    return "gzip";
  }
  // The second magic number is that of a skippable frame, which pzstd puts first.
  return ["28b52ffd", "502a4d18"].includes(magic) ? "zstd" : undefined;
}

/** Yields the content of a compressed file in pieces. */
export async function* decompressed(file: FileHandle, compression: Compression): AsyncGenerator<Uint8Array> {
  try {
    yield* compression === "gzip" ? gunzip(piecesOf(file)) : unzstd(piecesOf(file));
  } catch (cause) {
    if (isSystemError(cause)) {
      throw cause;
    }
    throw failure("bad_archive", `the bundle's ${compression} stream cannot be decompressed: ${messageOf(cause)}`, {
      remedy: "Create the bundle again. If bsdtar has only padded it with zeros, `sluice bundle get` can fetch it.",
      cause,
    });
  }
}

/** The reads are synchronous, because the zstd decoder takes no asynchronous input. */
function* piecesOf(file: FileHandle): Generator<Buffer> {
  let position = 0;
  for (;;) {
    const piece = Buffer.allocUnsafe(PIECE_SIZE);
    const size = readSync(file.fd, piece, 0, PIECE_SIZE, position);
    if (size === 0) {
      return;
    }
    position += size;
    yield piece.subarray(0, size);
  }
}

function gunzip(pieces: Iterable<Buffer>): AsyncIterable<Buffer> {
  // A failure of either stream is thrown by the iteration.
  return pipeline(Readable.from(pieces), createGunzip({ chunkSize: PIECE_SIZE }), () => undefined);
}

async function* unzstd(pieces: Iterable<Buffer>): AsyncGenerator<Uint8Array> {
  const decoder = new ZSTDDecoder();
  await decoder.init();
  // The library does not report a damaged stream, but yields empty results without end. In a sound stream, each empty
  // result uses up at least one byte of the input.
  let bytesGiven = 0;
  let emptyResults = 0;
  function* counted(): Generator<Buffer> {
    for (const piece of pieces) {
      bytesGiven = piece.length;
      emptyResults = 0;
      yield piece;
    }
  }
  for (const result of decoder.decodeStreaming(counted())) {
    if (result.length > 0) {
      yield result;
      continue;
    }
    emptyResults += 1;
    if (emptyResults > bytesGiven) {
      throw new Error("it is damaged, or needs a window of more than 128 MiB");
    }
  }
}
