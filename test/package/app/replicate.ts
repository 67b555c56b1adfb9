// A user's program. install.test.ts type-checks it and runs it against the installed package.
import { createPipe, type Status, WalhouseError } from "walhouse";

const { POSTGRES_URL: postgresUrl, CLICKHOUSE_URL: clickhouseUrl } = process.env;
const pipe = createPipe({
  postgresUrl,
  clickhouseUrl,
  stateDir: "state",
  settings: { name: "program", tables: ["public.tasks"] },
});

await pipe.setup();
await pipe.sync();
const status: Status = await pipe.status();
const refusal = await pipe.refresh(["absent"]).catch((error: unknown) => error instanceof WalhouseError && error.code);
await pipe.close();
console.log(JSON.stringify({ refusal, tables: status.tables.map(({ table }) => table) }));

// @ts-expect-error The settings have types.
export const mistyped = () => createPipe({ settings: { batchSize: "many" } });
