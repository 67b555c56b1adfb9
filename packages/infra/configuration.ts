import { X509Certificate } from "node:crypto";
import { explain, WalhouseError } from "../core/errors.ts";
import type { Settings } from "../core/settings/settings.ts";
import { DEFAULT_SETTINGS_FILE, loadSettings, readCa } from "../system/settings-file.ts";

export interface Configuration {
  settings: Settings;
  /** What goes beside each function's code, by file name. */
  files: Record<string, string>;
}

function readCertificates(path: string): string {
  const pem = readCa(path);
  try {
    new X509Certificate(pem);
  } catch (cause) {
    throw new WalhouseError("SETTINGS_INVALID", `The CA file ${path} holds no PEM certificate`, { cause });
  }
  return pem;
}

/** The CA files may lie anywhere on the deploying machine, so the shipped settings name copies beside themselves. */
function filesToShip({ aws: _deployOnly, tls, ...rest }: Settings): Configuration["files"] {
  const files: Configuration["files"] = {};
  const ship = (name: string, path?: string): string | undefined => {
    if (!path) return undefined;
    files[name] = readCertificates(path);
    return name;
  };
  const copies: Settings["tls"] = {
    postgresCa: ship("postgres-ca.pem", tls.postgresCa),
    clickhouseCa: ship("clickhouse-ca.pem", tls.clickhouseCa),
  };
  return { ...files, [DEFAULT_SETTINGS_FILE]: JSON.stringify({ ...rest, tls: copies }) };
}

/** Lambda takes an empty list to mean no VPC at all, and the mistake would only show as a timeout. */
function checkVpc({ vpc }: Settings["aws"]): void {
  if (vpc && (vpc.subnets.length === 0 || vpc.securityGroups.length === 0))
    throw new WalhouseError("SETTINGS_INVALID", '"aws.vpc" must name at least one subnet and one security group');
}

/** The file must exist: falling back to the standard settings would replicate every table in `public`. */
export function loadConfiguration(): Configuration {
  try {
    const settings = loadSettings(process.env.WALHOUSE_CONFIG || DEFAULT_SETTINGS_FILE);
    checkVpc(settings.aws);
    return { settings, files: filesToShip(settings) };
  } catch (error) {
    // Pulumi prints a RunError without a stack trace.
    throw error instanceof WalhouseError ? new $util.RunError(explain(error)) : error;
  }
}
