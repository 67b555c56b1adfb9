import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { toProblem, WalhouseError } from "../common/errors.ts";
import { condaBin } from "./conda.js";

const OLDEST_MAJOR = 14;
const DEFAULT_MAJOR = 18;

/** Zero where the folder lacks the program. */
async function majorIn(bin: string, program = "postgres"): Promise<number> {
  const reply = await promisify(execFile)(path.join(bin, program), ["--version"]).catch(() => undefined);
  return Number(reply?.stdout.match(/\d+/)?.[0] ?? 0);
}

async function installed(program: string, suits: (major: number) => boolean): Promise<string | undefined> {
  const onPath = (process.env.PATH ?? "").split(path.delimiter);
  // Debian's and Red Hat's packages keep the server off the PATH.
  const packaged = fs.globSync(["/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"]).sort().reverse();
  const files = [...onPath, ...packaged].map((dir) => path.join(dir, program)).filter((file) => fs.existsSync(file));
  for (const bin of files.map((file) => path.dirname(fs.realpathSync(file))))
    if (suits(await majorIn(bin, program))) return bin;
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
  return (await installed("postgres", (major) => major >= OLDEST_MAJOR)) ?? fromConda(DEFAULT_MAJOR);
}

/** The folder with a `pg_dump` that can read a server of this major version, and if asked, with such a server too. */
export async function findPrograms(major: number, kind: "client" | "server"): Promise<string> {
  const [program, suits] =
    kind === "server"
      ? ["postgres", (found: number) => found === major]
      : ["pg_dump", (found: number) => found >= major];
  const given = process.env.WALHOUSE_POSTGRES_BIN;
  const bin = given && suits(await majorIn(given, program)) ? path.resolve(given) : await installed(program, suits);
  try {
    return bin && fs.existsSync(path.join(bin, "pg_dump"))
      ? bin
      : await condaBin(`postgres-${major}`, `postgresql=${major}`);
  } catch (error) {
    const [wanted, debian] =
      kind === "server"
        ? [`pg_dump and the server of PostgreSQL ${major}`, `postgresql-${major}`]
        : [`pg_dump of PostgreSQL ${major} or newer`, `postgresql-client-${major}`];
    throw new WalhouseError(
      "PROGRAM_MISSING",
      `A plan needs ${wanted}, and ${toProblem(error).message}. It takes them from the PATH or WALHOUSE_POSTGRES_BIN ` +
        `(apt install ${debian}, brew install postgresql@${major}), or fetches them with micromamba`,
    );
  }
}
