import { Minimatch } from "minimatch";

import { invalid, quote } from "../shared/errors.js";

const MAX_ALTERNATIVES = 256;

/** A model's glob, which may have braces. The host's patterns have none, and also match all below a directory. */
export class Glob {
  /** These patterns let the host leave out most of what the glob does not match. */
  readonly include: string[];
  readonly #matcher: Minimatch;

  constructor(text: string) {
    const relative = text.replace(/^(\.?\/)+/, "");
    const settings = { dot: true, noext: true, nonegate: true, nocomment: true, platform: "linux" } as const;
    this.#matcher = new Minimatch(relative, { ...settings, braceExpandMax: MAX_ALTERNATIVES + 1 });
    const alternatives = relative === "" ? [] : this.#matcher.braceExpand();
    if (alternatives.length === 0 || alternatives.length > MAX_ALTERNATIVES) {
      throw invalid(`${quote(text)} is empty, or has more than ${MAX_ALTERNATIVES} alternatives`);
    }
    // To the host, a leading "!" would make an exception, and only "[^" negates a class.
    this.include = alternatives.map((pattern) => pattern.replace(/^!/, "\\!").replaceAll("[!", "[^"));
  }

  matches(path: string): boolean {
    return this.#matcher.match(path);
  }
}
