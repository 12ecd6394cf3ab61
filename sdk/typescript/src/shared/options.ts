import { invalid, quote } from "./errors.js";

/** The option that every call takes. */
export interface CallOptions {
  /** An abort cancels the call's work, and rejects the call with the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** Receives the number of bytes that have been transferred, and their total if it is known. */
export type Progress = (done: number, total: number | undefined) => void;

/** Refuses an option that a call does not have. A misspelled `ifMatch` must not make a write unconditional. */
export function checkOptions<T extends object>(options: T, names: readonly (keyof T & string)[]): void {
  const given: unknown = options;
  const remedy = names.length > 0 ? `The options are ${names.join(", ")}.` : "There are no options.";
  if (Object.prototype.toString.call(given) !== "[object Object]") {
    throw invalid("the options must be a plain object", remedy);
  }
  for (const [name, value] of Object.entries(options)) {
    if (!names.some((known) => known === name)) {
      throw invalid(`there is no option ${quote(name)}`, remedy);
    }
    if (value === null || Number.isNaN(value)) {
      throw invalid(`the option ${name} is ${String(value)}`, "Give it a value, or leave it out.");
    }
  }
}
