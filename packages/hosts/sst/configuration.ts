// Checks what the component is given, and turns it into what the functions and the CLI read.
import { X509Certificate } from "node:crypto";
import { relative } from "node:path";
import { explain, WalhouseError } from "../../common/errors.ts";
import { DEFAULT_SETTINGS_FILE, isPem, loadSettings, readCa, withCas, withCasFrom } from "../../settings/file.ts";
import { parseSettings, type Settings } from "../../settings/schema.ts";

/** What goes beside each function's code, by file name. */
export type Files = Record<string, string>;

export interface Configuration {
  settings: Settings;
  files: Files;
}

const CA_FILES = { postgresCa: "postgres-ca.pem", clickhouseCa: "clickhouse-ca.pem" };

/** `sst shell` puts a link into one variable, and Linux starts no program with a variable over 128 KiB. */
const MOST_LINKED_BYTES = 100_000;

/** Pulumi prints a RunError without a stack trace. */
function stoppingTheDeploy<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof WalhouseError ? new $util.RunError(explain(error)) : error;
  }
}

const origin = (component: string): string => `Walhouse "${component}"`;

export function refuse(component: string, why: string): never {
  throw new $util.RunError(explain({ code: "SETTINGS_INVALID", message: `${origin(component)}: ${why}` }));
}

function readCertificates(ca: string, key: string): string {
  const pem = readCa(ca);
  try {
    new X509Certificate(pem);
  } catch (cause) {
    const what = isPem(ca) ? `"tls.${key}"` : `The CA file ${ca}`;
    throw new WalhouseError("SETTINGS_INVALID", `${what} holds no PEM certificate`, { cause });
  }
  return pem;
}

const toJson = ({ aws: _deployOnly, ...rest }: Settings): string => JSON.stringify(rest);

/** The CA files may lie anywhere on the deploying machine, so the shipped settings name copies beside themselves. */
function filesToShip(settings: Settings): Files {
  const files: Files = {};
  const shipped = withCas(settings, (ca, key) => {
    files[CA_FILES[key]] = readCertificates(ca, key);
    return CA_FILES[key];
  });
  return { ...files, [DEFAULT_SETTINGS_FILE]: toJson(shipped) };
}

const snakeCase = (name: string): string => name.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();

/** `given` holds the settings once every output in them is known. */
export function configure(component: string, given: { name?: unknown }): Configuration {
  return stoppingTheDeploy(() => {
    const parsed = parseSettings({ ...given, name: given.name ?? snakeCase(component) }, origin(component));
    const settings = withCasFrom($cli.paths.root, parsed);
    return { settings, files: filesToShip(settings) };
  });
}

/** For the CLI under `sst shell`, which may run in a clone of the app on another machine. */
export function settingsToLink(component: string, settings: Settings): string {
  const json = toJson(withCas(settings, (ca) => (isPem(ca) ? ca : relative($cli.paths.root, ca))));
  if (Buffer.byteLength(JSON.stringify(json)) > MOST_LINKED_BYTES)
    refuse(component, "the settings exceed 100 kB, too much for `sst shell`. Give a large CA as a file's path");
  return json;
}

/** The file must exist: falling back to the standard settings would replicate every table in `public`. */
export const loadSettingsFile = (): Settings =>
  stoppingTheDeploy(() => loadSettings(process.env.WALHOUSE_CONFIG || DEFAULT_SETTINGS_FILE));
