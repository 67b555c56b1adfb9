import pg from "pg";
import { onTestFinished } from "vitest";

/** A connection of the application's that stays open until the test ends, for transactions and locks. */
export async function openSession(pipe) {
  const client = new pg.Client({ connectionString: pipe.env.WALHOUSE_POSTGRES_URL });
  client.on("error", () => {});
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

export const serverVersion = async (pipe) => Number(await pipe.postgres("SHOW server_version_num"));
