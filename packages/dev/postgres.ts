import { randomBytes } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import pg from "pg";
import { freePort, HOST } from "./ports.ts";
import { findPostgres } from "./postgres-bin.ts";
import { defineService, runToEnd, type Site } from "./service.ts";

export type ShutdownMode = "fast" | "immediate";

export type PostgresSettings = Record<string, string | number>;

export interface LocalPostgres {
  url: string;
  bin: string;
  start(): Promise<void>;
  stop(mode: ShutdownMode): Promise<void>;
}

const SHUTDOWN_SIGNALS = { fast: "SIGINT", immediate: "SIGQUIT" } as const;

const SETTINGS = {
  listen_addresses: HOST,
  unix_socket_directories: "",
  max_replication_slots: 64,
  max_wal_senders: 64,
  max_connections: 300,
  max_prepared_transactions: 8,
};

// Postgres refuses to run as root, and another user may not reach the programs or the data (/root is private).
// So it runs as `nobody` and keeps one capability, root's access to files. The secure bit makes access(2) honour it.
const AS_NOBODY = [
  "setpriv",
  "--reuid=65534",
  "--regid=65534",
  "--clear-groups",
  "--inh-caps=+dac_override",
  "--ambient-caps=+dac_override",
  "--securebits=+no_setuid_fixup",
];

export const commandFor = (bin: string, program: string, ...args: string[]): string[] => [
  ...(process.getuid?.() === 0 ? AS_NOBODY : []),
  path.join(bin, program),
  ...args,
];

/** The cluster gets its name last, so an interrupted attempt is never taken for a finished one. */
async function createCluster(site: Site, bin: string, data: string, passwordFile: string): Promise<void> {
  const draft = `${data}.new`;
  fs.rmSync(draft, { recursive: true, force: true });
  fs.writeFileSync(passwordFile, randomBytes(12).toString("hex"), { mode: 0o600 });
  const login = ["--username=postgres", `--pwfile=${passwordFile}`, "--auth=scram-sha-256"];
  const command = commandFor(bin, "initdb", draft, ...login, "--encoding=UTF8", "--locale=C", "--no-sync");
  await runToEnd(site, { name: "initdb", command });
  // Not a flag, which would override ALTER SYSTEM.
  fs.appendFileSync(path.join(draft, "postgresql.conf"), "wal_level = logical\n");
  fs.renameSync(draft, data);
}

async function ensureDatabase(server: string, name: string): Promise<void> {
  const client = new pg.Client({ connectionString: `${server}/postgres`, ssl: false });
  // The same failure also rejects the call in progress.
  client.on("error", () => {});
  try {
    await client.connect();
    const found = await client.query("SELECT FROM pg_database WHERE datname = $1", [name]);
    if (found.rowCount === 0) await client.query(`CREATE DATABASE ${pg.escapeIdentifier(name)}`);
  } finally {
    await client.end();
  }
}

export async function preparePostgres(
  site: Site,
  database: string,
  options: { bin?: string; settings?: PostgresSettings } = {},
): Promise<LocalPostgres> {
  const bin = options.bin ?? (await findPostgres());
  const data = path.join(site.dir, "postgres");
  const passwordFile = `${data}.password`;
  if (!fs.existsSync(data)) await createCluster(site, bin, data, passwordFile);

  const port = await freePort();
  const server = `postgres://postgres:${fs.readFileSync(passwordFile, "utf8")}@${HOST}:${port}`;
  const flags = Object.entries({ ...SETTINGS, ...options.settings, port }).map(([name, value]) => `--${name}=${value}`);
  const command = commandFor(bin, "postgres", "-D", data, ...flags);
  // Without a valid locale in its environment, the server refuses to start on macOS.
  const env = { ...process.env, LC_ALL: "C" };
  const service = defineService(site, { name: "postgres", command, env, orphanSignal: "QUIT" }, () =>
    ensureDatabase(server, database),
  );
  return {
    url: `${server}/${encodeURIComponent(database)}`,
    bin,
    start: () => service.start(),
    stop: (mode) => service.stop(SHUTDOWN_SIGNALS[mode]),
  };
}
