/** Applies the patterns of an upload. The host applies those of every other call. */
import { posix } from "node:path";

import { Minimatch } from "minimatch";

import { invalid, quote } from "../shared/errors.js";

/** These turn off all that a .dockerignore does not have. */
const DOCKERIGNORE = {
  dot: true,
  nobrace: true,
  noext: true,
  nonegate: true,
  nocomment: true,
  platform: "linux",
} as const;

interface Pattern {
  isException: boolean;
  matcher: Minimatch;
  /** The text before the first wildcard. */
  start: string;
}

/** The patterns have the syntax of a .dockerignore, and excludes win. */
export class Filter {
  readonly #include: Pattern[];
  readonly #exclude: Pattern[];

  constructor(include: readonly string[], exclude: readonly string[]) {
    // An unset variable must not widen a copy to everything.
    if (include.some((pattern) => pattern.trim() === "")) {
      throw invalid("a pattern to include is empty", "Leave it out to choose everything.");
    }
    this.#include = include.map(compile);
    this.#exclude = exclude.filter((pattern) => pattern.trim() !== "").map(compile);
  }

  get hasIncludes(): boolean {
    return this.#include.length > 0;
  }

  selects(path: string): boolean {
    return !match(this.#exclude, path) && (!this.hasIncludes || match(this.#include, path));
  }

  maySelectBelow(directory: string): boolean {
    if (match(this.#exclude, directory)) {
      return this.#exclude.some((pattern) => pattern.isException && reachesBelow(pattern, directory));
    }
    return (
      this.selects(directory) ||
      this.#include.some((pattern) => !pattern.isException && reachesBelow(pattern, directory))
    );
  }
}

function compile(given: string): Pattern {
  const isException = given.trim().startsWith("!");
  const rest = given.trim().replace(/^!/, "").trim();
  const text = rest && posix.normalize(rest).replace(/^\/|\/$/g, "");
  const outsideClasses = text.replace(/\\.|\[[^\]]+\]/g, "_");
  // The host and the library would read a "**" inside a name differently, and an exclude could then miss a secret.
  if (text === "" || /[[\\]|[^/]\*\*|\*\*[^/]/.test(outsideClasses)) {
    throw invalid(
      `${quote(given)} is not a valid pattern`,
      "Patterns have the syntax of a .dockerignore, such as **/*.xml. A ** stands alone between slashes.",
    );
  }
  // Only "[^" negates a class in a .dockerignore.
  const glob = text.replace(/\\.|\[!/g, (found) => (found === "[!" ? "[\\!" : found));
  return { isException, matcher: new Minimatch(glob, DOCKERIGNORE), start: text.replace(/[*?[\\].*/s, "") };
}

/** The last pattern that matches the path, or one of the directories above it, decides. */
function match(patterns: Pattern[], path: string): boolean {
  const last = patterns.findLast(({ matcher }) => {
    const names = path.split("/");
    return names.some((_, index) => matcher.match(names.slice(0, index + 1).join("/")));
  });
  return last !== undefined && !last.isException;
}

function reachesBelow({ start }: Pattern, directory: string): boolean {
  return start.startsWith(`${directory}/`) || `${directory}/`.startsWith(start);
}
