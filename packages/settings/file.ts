import { existsSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { WalhouseError } from "../common/errors.ts";
import { linkedPipe } from "./linked-pipe.ts";
import { parseSettings, type Settings } from "./schema.ts";

export const DEFAULT_SETTINGS_FILE = "walhouse.json";

function readJson(path: string): unknown {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)));
  } catch (error) {
    const cause = error instanceof Error ? error.message : String(error);
    throw new WalhouseError("SETTINGS_INVALID", `${path} cannot be read as JSON in UTF-8: ${cause}`);
  }
}

/** A CA is a file's path or, where another resource's output gives it, the file's text. */
export const isPem = (ca: string): boolean => ca.includes("-----BEGIN ");

export function withCas(settings: Settings, change: (ca: string, key: keyof Settings["tls"]) => string): Settings {
  const { postgresCa, clickhouseCa } = settings.tls;
  const tls = {
    postgresCa: postgresCa && change(postgresCa, "postgresCa"),
    clickhouseCa: clickhouseCa && change(clickhouseCa, "clickhouseCa"),
  };
  return { ...settings, tls };
}

export const withCasFrom = (folder: string, settings: Settings): Settings =>
  withCas(settings, (ca) => (isPem(ca) ? ca : resolve(folder, ca)));

/** `sst shell` leaves a command in the folder where it was typed, which may be anywhere under the app's root. */
function appRoot(): string {
  for (let folder = process.cwd(); folder !== dirname(folder); folder = dirname(folder))
    if (existsSync(join(folder, "sst.config.ts"))) return folder;
  return process.cwd();
}

/** CA paths come back absolute. */
export const loadSettings = (path: string): Settings => withCasFrom(dirname(path), parseSettings(readJson(path), path));

/** Those that came with the deploy, in a function or under `sst shell`. */
export function linkedSettings(env: NodeJS.ProcessEnv): Settings | undefined {
  const { settings } = linkedPipe(env);
  return settings ? withCasFrom(appRoot(), parseSettings(JSON.parse(settings), "the deployed settings")) : undefined;
}

/** The file that WALHOUSE_CONFIG names, or else the deployed settings, or else `walhouse.json` if there is one. */
export function findSettings(env: NodeJS.ProcessEnv): Settings | undefined {
  if (env.WALHOUSE_CONFIG) return loadSettings(env.WALHOUSE_CONFIG);
  return linkedSettings(env) ?? (existsSync(DEFAULT_SETTINGS_FILE) ? loadSettings(DEFAULT_SETTINGS_FILE) : undefined);
}

export function readCa(ca: string): string {
  if (isPem(ca)) return ca;
  if (!existsSync(ca)) throw new WalhouseError("SETTINGS_INVALID", `The CA file ${ca} does not exist`);
  return readFileSync(ca, "utf8");
}
