import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { preparePostgres } from "../../packages/dev/postgres.ts";
import { postgres } from "./pipe.ts";

/** An empty database on a server of its own. */
export async function lendShadow() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  const server = await preparePostgres({ dir, onCrash: () => {} }, "lent", { settings: { fsync: "off" } });
  await server.start();
  return {
    url: server.url,
    query: (sql) => postgres(server.url, sql),
    async [Symbol.asyncDispose]() {
      await server.stop("immediate");
      fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}

export const effectsOf = ({ refusal, tables }) =>
  refusal ? ["refused"] : tables.map(({ table, effect }) => `${table} ${effect}`);
