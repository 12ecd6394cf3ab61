/** Turns a caller's arguments into what the hub takes. */
import type { Owner, Patterns, Remote } from "./options.js";
import { invalid, quote } from "./shared/errors.js";
import { isUnicode, toBytes } from "./shared/names.js";

export type Query = Record<string, string | number | boolean | readonly string[] | undefined>;

const NAME = /^[A-Za-z0-9][\w.-]*$/;

/** Tests a caller's text. RegExp.test alone would take a missing argument for the word "undefined". */
export function matches(text: unknown, pattern: RegExp): boolean {
  return typeof text === "string" && pattern.test(text);
}

function sandboxName(name: string): string {
  if (!matches(name, /^[A-Za-z0-9][\w.-]*(@[A-Za-z0-9][\w.-]*)?$/)) {
    throw invalid(`${quote(name)} is not a sandbox's name`, "Give NAME or NAME@PROVIDER.");
  }
  return name;
}

export function sandboxRoute(name: string): string {
  return `/v1/sandboxes/${sandboxName(name)}`;
}

export function bundleName(name: string): string {
  if (!matches(name, NAME)) {
    throw invalid(
      `${quote(name)} is not a bundle's id or name`,
      'Give a string that starts with a letter or a digit, and has only letters, digits, "_", "." and "-".',
    );
  }
  return name;
}

export function providerRoute(name: string): string {
  if (!matches(name, NAME)) {
    throw invalid(`${quote(name)} is not a provider's name`, "Give the name that providers() lists.");
  }
  return `/v1/providers/${name}`;
}

export function recordId(id: string): string {
  // A secret that is given by mistake must reach neither a URL nor an error.
  if (!matches(id, /^[a-z0-9]{1,26}$/)) {
    throw invalid("that is not an id", "Give the id of the work or the key, and not a secret.");
  }
  return id;
}

export function recordRoute(collection: "work" | "keys", id: string): string {
  return `/v1/${collection}/${recordId(id)}`;
}

export function guestPath(path: string): string {
  // An unset variable must not stand for the whole sandbox.
  if (!matches(path, /./s)) {
    throw invalid("the path in the sandbox is empty, or is not a string", 'Give "/" for the top of the sandbox.');
  }
  return path;
}

export function remote(given: Remote): Remote {
  const { sandbox, path } = Object(given) as Partial<Remote>;
  if (typeof sandbox !== "string" || path === undefined) {
    throw invalid(
      "a source or a destination is not a sandbox's name with a path",
      'Give an object, such as { sandbox: "job-7", path: "/work" }.',
    );
  }
  return { sandbox: sandboxName(sandbox), path: guestPath(path) };
}

/** Returns the bytes that a name or a text stands for. */
export function bytes(text: string): Buffer {
  const { buffer, byteOffset, length } = toBytes(text);
  return Buffer.from(buffer, byteOffset, length);
}

/** Returns a path as a submission takes it, which is in base64 if it is not UTF-8. */
export function pathJson(path: string): string | { b64: string } {
  return isUnicode(guestPath(path)) ? path : { b64: bytes(path).toString("base64") };
}

export function patterns(given: Patterns = []): readonly string[] {
  return typeof given === "string" ? [given] : given;
}

export function owner({ uid, gid }: Owner): Owner {
  // The hub would take a missing id for that of root.
  if (!Number.isInteger(uid) || !Number.isInteger(gid)) {
    throw invalid("an owner needs both a uid and a gid, as numbers");
  }
  return { uid, gid };
}

/** Returns an ETag without its quotes. */
export function etag(given: string): string {
  if (!matches(given, /^"?[!#-~]+"?$/)) {
    throw invalid(
      `ifMatch is ${quote(given)}, which is not an ETag`,
      "Give the etag from stat(), or a SHA-256 in hex.",
    );
  }
  return given.replaceAll('"', "");
}

export function ifMatchHeader(given: string | undefined): Record<string, string> {
  if (given === undefined) {
    return {};
  }
  return { "If-Match": given === "*" ? "*" : `"${etag(given)}"` };
}

/** Returns the header for a caller's own idempotency key, if there is one. */
export function idempotencyHeader(key: string | undefined, suffix = ""): Record<string, string> {
  if (key === undefined) {
    return {};
  }
  // An unset variable must not make unrelated calls repeats of each other.
  if (!matches(key, /./s)) {
    throw invalid("the idempotency key is empty, or is not a string", "Leave it out if the call is not repeated.");
  }
  // Not all text survives in a header.
  return { "Idempotency-Key": percentEncode(key + suffix) };
}

export function nanoseconds(ms: number | undefined): number | undefined {
  if (ms === undefined) {
    return undefined;
  }
  const rounded = Math.round(ms * 1e6);
  // The hub would take a zero for no limit at all.
  if (!(rounded >= 1 && rounded < 2 ** 63)) {
    throw invalid(`${ms} is not a usable duration`, "Give a positive number of milliseconds, or leave it out.");
  }
  return rounded;
}

export function durationText(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : `${String(nanoseconds(ms))}ns`;
}

/** An older hub would refuse a parameter or a field that it does not know, even one that is false or empty. */
function isSet(value: unknown): boolean {
  return value !== undefined && value !== false && !(Array.isArray(value) && value.length === 0);
}

export function queryString(query: Query): string {
  const parameters = Object.entries(query)
    .filter(([, value]) => isSet(value))
    .flatMap(([name, value]) => [value].flat().map((item) => `${name}=${percentEncode(String(item))}`));
  return parameters.length > 0 ? `?${parameters.join("&")}` : "";
}

/** Unlike encodeURIComponent, this also encodes a name that is not UTF-8. */
function percentEncode(text: string): string {
  const escape = (byte: string) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return bytes(text)
    .toString("latin1")
    .replace(/[^\w.~-]/g, escape);
}

export function json(body: object): string {
  return JSON.stringify(body, (_name, value: unknown) => {
    if (typeof value === "string" && !isUnicode(value)) {
      throw invalid("an argument, a variable, a pattern or a name is not valid Unicode");
    }
    return isSet(value) ? value : undefined;
  });
}
