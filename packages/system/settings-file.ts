import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { WalhouseError } from "../core/errors.ts";
import { parseSettings, type Settings } from "../core/settings/settings.ts";

export const DEFAULT_SETTINGS_FILE = "walhouse.json";

function readJson(path: string): unknown {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)));
  } catch (error) {
    const cause = error instanceof Error ? error.message : String(error);
    throw new WalhouseError("SETTINGS_INVALID", `${path} cannot be read as JSON in UTF-8: ${cause}`);
  }
}

/** With no path, `walhouse.json` is read if there is one. CA paths come back absolute. */
export function loadSettings(path?: string): Settings {
  if (!path && !existsSync(DEFAULT_SETTINGS_FILE)) return parseSettings({});
  const file = path || DEFAULT_SETTINGS_FILE;
  const settings = parseSettings(readJson(file), file);
  const beside = (name?: string): string | undefined => name && resolve(dirname(file), name);
  return {
    ...settings,
    tls: { postgresCa: beside(settings.tls.postgresCa), clickhouseCa: beside(settings.tls.clickhouseCa) },
  };
}

export function readCa(path: string): string {
  if (!existsSync(path)) throw new WalhouseError("SETTINGS_INVALID", `The CA file ${path} does not exist`);
  return readFileSync(path, "utf8");
}
