import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { toProblem, WalhouseError } from "../core/errors.ts";
import { condaBin } from "./conda.js";

const OLDEST_MAJOR = 14;
const DEFAULT_MAJOR = 18;

/** Zero where the folder holds no server. */
async function majorIn(bin: string): Promise<number> {
  const reply = await promisify(execFile)(path.join(bin, "postgres"), ["--version"]).catch(() => undefined);
  return Number(reply?.stdout.match(/\d+/)?.[0] ?? 0);
}

async function installed(): Promise<string | undefined> {
  const onPath = (process.env.PATH ?? "").split(path.delimiter).map((dir) => path.join(dir, "postgres"));
  // Debian's and Red Hat's packages keep the server off the PATH.
  const packaged = fs.globSync(["/usr/lib/postgresql/*/bin/postgres", "/usr/pgsql-*/bin/postgres"]).sort().reverse();
  for (const server of [...onPath, ...packaged].filter((file) => fs.existsSync(file))) {
    const bin = path.dirname(fs.realpathSync(server));
    if ((await majorIn(bin)) >= OLDEST_MAJOR) return bin;
  }
  return undefined;
}

async function fromConda(major: number): Promise<string> {
  try {
    return await condaBin(`postgres-${major}`, `postgresql=${major}`);
  } catch (error) {
    throw new WalhouseError(
      "PROGRAM_MISSING",
      `The local stack needs a PostgreSQL server, and ${toProblem(error).message}. It takes either PostgreSQL ` +
        `${OLDEST_MAJOR} or newer (apt install postgresql, brew install postgresql@${DEFAULT_MAJOR}) on the PATH or ` +
        "in WALHOUSE_POSTGRES_BIN, or micromamba, with which it fetches one",
    );
  }
}

/** The folder that holds `postgres` and `initdb`. */
export async function findPostgres(): Promise<string> {
  const { WALHOUSE_POSTGRES_BIN: bin, WALHOUSE_POSTGRES_VERSION: version } = process.env;
  if (bin) {
    if ((await majorIn(bin)) >= OLDEST_MAJOR) return path.resolve(bin);
    const problem = `WALHOUSE_POSTGRES_BIN is ${bin}, which holds no PostgreSQL server of ${OLDEST_MAJOR} or newer`;
    throw new WalhouseError("PROGRAM_MISSING", problem);
  }
  if (version) {
    if (/^\d+$/.test(version) && Number(version) >= OLDEST_MAJOR) return fromConda(Number(version));
    const problem = `WALHOUSE_POSTGRES_VERSION is ${version}, but must be a major version of ${OLDEST_MAJOR} or more`;
    throw new WalhouseError("ENVIRONMENT_INVALID", problem);
  }
  return (await installed()) ?? fromConda(DEFAULT_MAJOR);
}
