import { execFileSync } from "node:child_process";
import path from "node:path";
import { findPostgres } from "../../packages/dev/postgres-bin.ts";
import { walhouse } from "./cli.ts";

/** Runs the script of `check --sql` in psql, as the superuser, but for what would change the shared server's settings. */
export async function runFixes(pipe, stackEnv) {
  const { stdout } = await walhouse(pipe.env, "check", "--sql");
  const url = Object.assign(new URL(stackEnv.WALHOUSE_POSTGRES_URL), { pathname: `/${pipe.name}` }).href;
  execFileSync(path.join(await findPostgres(), "psql"), ["-Xq", "-v", "ON_ERROR_STOP=1", url], {
    input: stdout.replace(/^ALTER SYSTEM .*/gm, ""),
  });
  return stdout;
}
