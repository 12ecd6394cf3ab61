/**
 * Converts between strings and the bytes of a name, which need not be UTF-8.
 *
 * A byte that is not part of a UTF-8 character becomes a lone surrogate from U+DC80 to U+DCFF. No valid text has one,
 * so the conversion loses nothing.
 */
import { invalid } from "./errors.js";

const ESCAPE_BASE = 0xdc00;
const LONE_SURROGATE = /(\p{Surrogate})/u;
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const encoder = new TextEncoder();

export function isUnicode(text: string): boolean {
  return !LONE_SURROGATE.test(text);
}

export function fromBytes(bytes: Uint8Array): string {
  return decodeStrictly(bytes) ?? decodeWithEscapes(bytes);
}

function decodeStrictly(bytes: Uint8Array): string | undefined {
  try {
    return decoder.decode(bytes);
  } catch {
    return undefined;
  }
}

function decodeWithEscapes(bytes: Uint8Array): string {
  let text = "";
  let next = 0;
  for (const [index, byte] of bytes.entries()) {
    if (index < next) {
      continue;
    }
    // The leading ones of a character's first byte give the length of that character.
    const length = Math.max(Math.clz32(~(byte << 24)), 1);
    const character = decodeStrictly(bytes.subarray(index, index + length));
    text += character ?? String.fromCharCode(ESCAPE_BASE + byte);
    next = index + (character === undefined ? 1 : length);
  }
  return text;
}

export function toBytes(text: string): Uint8Array {
  if (isUnicode(text)) {
    return encoder.encode(text);
  }
  const parts = text.split(LONE_SURROGATE);
  return Uint8Array.from(parts.flatMap((part) => (isUnicode(part) ? [...encoder.encode(part)] : escapedByte(part))));
}

function escapedByte(surrogate: string): number {
  const byte = surrogate.charCodeAt(0) - ESCAPE_BASE;
  if (byte < 0x80 || byte > 0xff) {
    throw invalid("a text is not valid Unicode: it has half of a surrogate pair");
  }
  return byte;
}

function fromBase64(encoded: string): Uint8Array {
  return Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
}

/** Returns a field of the hub's JSON. If the field is not UTF-8, its bytes come in a twin field in base64. */
export function exactText(text: string | undefined, base64: string | undefined): string {
  return base64 ? fromBytes(fromBase64(base64)) : (text ?? "");
}
