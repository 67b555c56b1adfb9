import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { count } from "../../../common/units.ts";
import { startStack } from "../../../dev/stack.ts";
import { Host } from "../../process/host.ts";
import { Pipe } from "../../process/pipe.ts";
import { alignRows, complain, quietTelemetry, say } from "../terminal.ts";
import { planLines } from "./plan.ts";

const SHOP = `
  CREATE TABLE public.products (id int PRIMARY KEY, name text NOT NULL, price numeric(8,2), shelf text);
  CREATE TABLE public.orders (id bigint PRIMARY KEY, product int NOT NULL, quantity int NOT NULL, placed timestamptz);
  INSERT INTO public.products VALUES (1, 'kettle', 24.90, 'A1'), (2, 'teapot', 18.50, 'A2'), (3, 'mug', 6.00, 'B7');
  INSERT INTO public.orders SELECT n, 1 + n % 3, 1 + n % 5, now() - n * interval '1 minute' FROM generate_series(1, 20000) n;
  ANALYZE`;

const MIGRATION = [
  "ALTER TABLE public.products ADD fee numeric(6,2) DEFAULT 19.99, ADD tier text NOT NULL DEFAULT 'basic'",
  "ALTER TABLE public.products DROP shelf",
  "ALTER TABLE public.orders RENAME placed TO placed_at",
  "ALTER TABLE public.orders ADD receipt uuid DEFAULT gen_random_uuid()",
  "INSERT INTO public.products VALUES (4, 'tray', 12.00, 2.50, 'gold')",
  "UPDATE public.products SET price = 5.50 WHERE id = 3",
  "DELETE FROM public.orders WHERE id <= 100",
];

function grid(title: string, rows: Record<string, string | number | null>[]): string[] {
  const lines = alignRows([
    Object.keys(rows[0] ?? {}),
    ...rows.map((row) => Object.values(row).map((value) => String(value ?? "NULL"))),
  ]);
  return [title.padEnd(lines[0]?.length ?? 0), ...lines];
}

async function sideBySide({ services }: Host): Promise<void> {
  const postgres = grid("Postgres", await services.source.query("SELECT * FROM public.products ORDER BY id"));
  const clickhouse = grid(
    "ClickHouse",
    await services.target.query(
      `SELECT * EXCEPT (_version, _is_deleted, _synced_at) FROM products ORDER BY id
     SETTINGS output_format_decimal_trailing_zeros = 1, output_format_json_quote_decimals = 1`,
    ),
  );
  for (const [index, line] of postgres.entries()) say(`   ${line}  │  ${clickhouse[index]?.trimEnd() ?? ""}`);
}

async function tour(host: Host): Promise<void> {
  const { services } = host;
  const pipe = new Pipe(host);
  const step = (text: string): void => {
    say();
    say(text, "bold");
  };
  step("1. Load a small shop, and replicate it");
  await services.source.query(SHOP);
  await pipe.setup();
  (await pipe.sync()).problems.forEach(complain);
  await sideBySide(host);

  step("2. Plan a migration");
  for (const statement of MIGRATION) say(`   ${statement.replace("public.", "")};`);
  say();
  const plan = await pipe.plan(MIGRATION.join(";\n"));
  for (const [text, colour] of planLines(plan)) say(text && `   ${text}`, colour);

  step("3. Run it, and see whether the plan came true");
  for (const statement of MIGRATION) await services.source.query(statement);
  (await pipe.sync()).problems.forEach(complain);
  for (const { table, history } of (await pipe.status()).tables) {
    const planned = plan.tables.find((each) => each.table === table);
    const since = history.slice(1);
    const copied = since.some(({ refresh }) => refresh);
    const ddl = since.flatMap((entry) => entry.ddl);
    if (isDeepStrictEqual(ddl, planned?.ddl) && copied === (planned?.effect === "copy"))
      say(`   ${table} got that very DDL, and was ${copied ? "" : "not "}copied again`, "green");
    else complain(`   ${table} did not go as planned`);
  }

  step("4. Earlier rows read the defaults. The dropped column stays, with NULL in later rows");
  await sideBySide(host);

  step("5. Compare every row");
  for (const verdict of await pipe.verify()) {
    const name = verdict.table.replace("public.", "");
    if (verdict.outcome === "compared" && verdict.differences.length === 0)
      say(`   ${name}: ${count(verdict.rows)} rows, equal`, "green");
    else complain(`   ${name} differs`);
  }
}

export async function demo(): Promise<void> {
  const dir = mkdtempSync(join(tmpdir(), "walhouse-demo-"));
  process.once("exit", () => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  process.on("SIGINT", () => process.exit(130));
  say("Starting PostgreSQL, ClickHouse and stand-ins for SQS, S3 and DynamoDB, on loopback…");
  const stack = await startStack({ dir });
  try {
    const config = join(dir, "walhouse.json");
    writeFileSync(config, "{}");
    const host = new Host({ telemetry: quietTelemetry, env: { ...stack.env, WALHOUSE_CONFIG: config } });
    await tour(host).finally(() => host.close());
  } finally {
    await stack.stop();
  }
}
