/** Finds the hub and the key as the sluice command does. */
import { X509Certificate } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";

import { parse, TomlError } from "smol-toml";

import { DEFAULT_LIMITS, type Limits } from "./copy/limits.js";
import { checkedRequestId } from "./request-id.js";
import { failure, invalid, messageOf, quote } from "./shared/errors.js";

/** These override the variables SLUICE_URL, SLUICE_KEY and SLUICE_CA_FILE, which override client.toml. */
export interface ClientOptions {
  url?: string;
  key?: string;
  /** A file with the hub's CA in PEM form. Only this client trusts it. */
  caFile?: string;
  /** A client.toml to read in place of the usual one. The variables are then not read. */
  configFile?: string;
}

export interface Config {
  url: string;
  key: string;
  /** If this is empty, Node's own roots are trusted. */
  ca: string;
  waitMs: number;
  noProgressMs: number;
  limits: Limits;
  /** The value of SLUICE_REQUEST_ID, which the file cannot set. */
  requestId?: string;
}

const DEFAULTS: Config = { url: "", key: "", ca: "", waitMs: 30_000, noProgressMs: 60_000, limits: DEFAULT_LIMITS };

export function loadConfig(options: ClientOptions): Config {
  const config = gather(options);
  if (!/^[!-~]+$/.test(config.key)) {
    throw failure("unauthenticated", "no key is set, or it has a space or a line break in it", {
      remedy: "Set key in client.toml, or SLUICE_KEY.",
    });
  }
  return config;
}

/** Returns the settings for a login, which needs no key and sends none. */
export function loadConfigWithoutKey(options: Omit<ClientOptions, "key">): Config {
  return gather({ ...options, key: "" });
}

function gather(options: ClientOptions): Config {
  const requestId = options.configFile === undefined ? variable("SLUICE_REQUEST_ID")?.trim() : undefined;
  const { url, key, caFile, configFile } = options.configFile === undefined ? withVariables(options) : options;
  const saved = configFile === undefined ? DEFAULTS : readConfig(configFile);
  const config = {
    ...saved,
    requestId: requestId && checkedRequestId(requestId),
    url: (url ?? saved.url).trim().replace(/\/+$/, ""),
    key: (key ?? saved.key).trim(),
    ca: caFile === undefined && saved.ca.trim() === "" ? "" : pem(caFile === undefined ? saved.ca : readText(caFile)),
  };
  if (!/^https:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/.test(config.url) || !URL.canParse(config.url)) {
    throw invalid(
      "the hub's URL must look like https://HOST:PORT; there is no plaintext mode",
      "Set url in client.toml, or SLUICE_URL.",
    );
  }
  return config;
}

function variable(name: string): string | undefined {
  return process.env[name] === "" ? undefined : process.env[name];
}

function withVariables(options: ClientOptions): ClientOptions {
  const url = options.url ?? variable("SLUICE_URL");
  return {
    url,
    // An empty option is kept, so that a key which is missing by mistake does not fall back to a stronger one.
    key: options.key ?? variable("SLUICE_KEY"),
    caFile: options.caFile ?? variable("SLUICE_CA_FILE"),
    configFile: variable("SLUICE_CONFIG") ?? defaultFile(url === undefined),
  };
}

function configDirectory(): string {
  switch (process.platform) {
    case "win32":
      return variable("APPDATA") ?? "";
    case "darwin":
      return join(homedir(), "Library/Application Support");
    default:
      return variable("XDG_CONFIG_HOME") ?? join(homedir(), ".config");
  }
}

function defaultFile(isNeeded: boolean): string | undefined {
  const path = join(configDirectory(), "sluice", "client.toml");
  if (isAbsolute(path) && existsSync(path)) {
    return path;
  }
  if (isNeeded) {
    throw invalid(
      `no hub is configured: there is no ${path}`,
      "Set SLUICE_CONFIG to the client.toml that the hub wrote, or set SLUICE_URL and SLUICE_KEY.",
    );
  }
  return undefined;
}

function readText(path: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (cause) {
    throw invalid(
      `cannot read ${path}: ${messageOf(cause)}`,
      "Check SLUICE_CONFIG and SLUICE_CA_FILE, or the options that stand for them. The file must be saved as UTF-8.",
    );
  }
}

/** Removes the indentation that a config file may give a certificate, and checks that there is a certificate. */
function pem(text: string): string {
  const lines = text.trim().split("\n");
  const unindented = lines.map((line) => line.trim()).join("\n");
  try {
    new X509Certificate(unindented);
  } catch {
    throw invalid("the CA is not a certificate in PEM form", "Correct ca in client.toml, or SLUICE_CA_FILE.");
  }
  return unindented;
}

function readConfig(path: string): Config {
  const content = readText(path);
  try {
    const settings = table("the file", parse(content), ["url", "key", "ca", "wait", "no_progress", "limits"]);
    return {
      url: text("url", settings.url ?? ""),
      key: text("key", settings.key ?? ""),
      ca: text("ca", settings.ca ?? ""),
      waitMs: settings.wait === undefined ? DEFAULTS.waitMs : duration("wait", settings.wait),
      noProgressMs: duration("no_progress", settings.no_progress ?? 0) || DEFAULTS.noProgressMs,
      limits: limits(settings.limits ?? {}),
    };
  } catch (cause) {
    // The parser's whole message quotes the lines around the mistake, and one of them may hold the key.
    const reason = cause instanceof TomlError ? `line ${cause.line}: ${firstLine(cause.message)}` : messageOf(cause);
    throw invalid(`${path}: ${reason}`, "Correct the file; it is TOML, so text goes in quotes.");
  }
}

function firstLine(message: string): string {
  return message.replace(/\n.*/s, "");
}

function table(name: string, value: unknown, keys: string[]): Record<string, unknown> {
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw new Error(`${name} is not a table`);
  }
  const unknown = Object.keys(value).find((key) => !keys.includes(key));
  if (unknown !== undefined) {
    throw new Error(`${name} has the unknown key ${quote(unknown)}; the keys are ${keys.join(", ")}`);
  }
  return { ...value };
}

function text(name: string, value: unknown): string {
  if (typeof value !== "string") {
    throw new Error(`${name} is not text`);
  }
  return value;
}

const MS_BY_UNIT = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION_PART = /(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h|d)/g;

function duration(name: string, value: unknown): number {
  const given = String(value).trim();
  const withUnit = /^[\d.]+$/.test(given) ? `${given}s` : given;
  if (withUnit === "" || withUnit.replace(DURATION_PART, "") !== "") {
    throw new Error(`${name} is ${quote(given)}, which is not a duration such as "30s" or "5m"`);
  }
  const parts = [...withUnit.matchAll(DURATION_PART)];
  return parts.reduce((sum, [, count, unit]) => sum + Number(count) * MS_BY_UNIT[unit as keyof typeof MS_BY_UNIT], 0);
}

function size(name: string, value: unknown): number {
  const given = String(value).trim();
  const match = /^(\d+\.?\d*|\.\d+) ?(?:([kmgtpe])(i?))?b?$/.exec(given.toLowerCase().replaceAll("_", ""));
  if (match === null) {
    throw new Error(`${name} is ${quote(given)}, which is not a size such as 4096 or "10GiB"`);
  }
  const [, count, prefix, binary] = match;
  const power = prefix ? "kmgtpe".indexOf(prefix) + 1 : 0;
  return Math.floor(Number(count) * (binary ? 1024 : 1000) ** power);
}

function limits(value: unknown): Limits {
  const given = Object.entries(table("limits", value, Object.keys(DEFAULT_LIMITS)))
    .map(([name, amount]) => [name, size(`limits.${name}`, amount)] as const)
    // A limit of zero stands for its default. A floor of zero is no floor.
    .filter(([name, amount]) => amount > 0 || name === "min_free_bytes");
  return { ...DEFAULT_LIMITS, ...Object.fromEntries(given) };
}
