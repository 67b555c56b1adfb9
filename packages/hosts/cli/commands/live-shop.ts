// The pipe that `walhouse dev` shows on its page: a small shop that takes orders, and is migrated now and then.

import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Target } from "../../../clickhouse/target.ts";
import { Source } from "../../../postgres/connection/source.ts";
import { createPipe, type Pipe } from "../../process/pipe.ts";

const DATABASE = "walhouse_demo";

const SETTINGS = {
  name: "demo_shop",
  syncInterval: 2,
  audit: 0.1,
  overrides: { "public.customers": { exclude: ["password_hash"] } },
};

const SHOP = `
  CREATE TABLE public.customers (id int PRIMARY KEY, name text NOT NULL, country char(2), password_hash text, joined date);
  CREATE TABLE public.products (id int PRIMARY KEY, name text NOT NULL, price numeric(8,2), stock int, shelf text);
  CREATE TABLE public.orders (id bigserial PRIMARY KEY, customer int NOT NULL, product int NOT NULL, quantity int NOT NULL,
    stage text NOT NULL DEFAULT 'open', placed timestamptz DEFAULT now());
  CREATE TABLE public.payments (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), order_id bigint, amount numeric(10,2), details jsonb);
  CREATE TABLE public.page_views (at timestamptz DEFAULT now(), path text, customer int);
  INSERT INTO public.customers SELECT n, 'Customer ' || n, (ARRAY['DE', 'JP', 'US'])[1 + n % 3], md5(n::text), current_date - n
    FROM generate_series(1, 2000) n;
  INSERT INTO public.products SELECT n, 'Product ' || n, 5 + n % 90, 1000, 'A' || n % 9 FROM generate_series(1, 200) n;
  INSERT INTO public.orders (customer, product, quantity) SELECT 1 + n % 2000, 1 + n % 200, 1 + n % 5 FROM generate_series(1, 50000) n;
  ANALYZE`;

const trade = (orders: number): string => `
  WITH placed AS (
    INSERT INTO public.orders (customer, product, quantity)
    SELECT 1 + random() * 1999, 1 + random() * 199, 1 + random() * 4 FROM generate_series(1, ${orders}) RETURNING id, quantity)
  INSERT INTO public.payments (order_id, amount, details) SELECT id, quantity * 12.5, '{"method": "card"}' FROM placed;
  UPDATE public.products SET stock = 1000 * random() WHERE id = (SELECT ceil(random() * 200));
  INSERT INTO public.page_views (path, customer)
    SELECT '/products/' || ceil(random() * 200), 1 + random() * 1999 FROM generate_series(1, ${2 * orders})`;

const MIGRATIONS = [
  "ALTER TABLE public.orders ADD currency text NOT NULL DEFAULT 'EUR'",
  "ALTER TABLE public.orders RENAME placed TO placed_at",
  "ALTER TABLE public.products DROP shelf",
  "ALTER TABLE public.orders ADD receipt uuid DEFAULT gen_random_uuid()",
];
const MIGRATE_EVERY_SECONDS = 15;

async function keepTrading(shop: Source, signal: AbortSignal): Promise<void> {
  for (let second = 1; !signal.aborted; second++) {
    const migration = MIGRATIONS[second / MIGRATE_EVERY_SECONDS - 1];
    const orders = Math.round(8 + 4 * Math.sin(second / 40) + 3 * Math.random());
    // A statement that meets one of the user's locks or migrations is not worth ending the demo for.
    await shop.query(migration ?? trade(orders)).catch(() => {});
    await sleep(1000, null, { signal }).catch(() => {});
  }
}

/** It starts from nothing each time, and removes all that it has made. `env` is that of the local stack. */
export async function withLiveShop(
  env: NodeJS.ProcessEnv,
  stateDir: string,
  run: (pipe: Pipe) => Promise<void>,
): Promise<void> {
  const { WALHOUSE_POSTGRES_URL: ownPostgres = "", WALHOUSE_CLICKHOUSE_URL: ownClickhouse = "" } = env;
  const ofShop = (url: string): string => Object.assign(new URL(url), { pathname: DATABASE }).href;
  const urls = { postgresUrl: ofShop(ownPostgres), clickhouseUrl: ofShop(ownClickhouse) };
  await using cleanUp = new AsyncDisposableStack();
  const postgres = cleanUp.adopt(new Source(ownPostgres), (source) => source.close());
  const clickhouse = cleanUp.adopt(new Target(ownClickhouse), (target) => target.close());

  // Postgres drops a database's slot with it.
  async function removeShop(): Promise<void> {
    await postgres.query(`DROP DATABASE IF EXISTS ${DATABASE} WITH (FORCE)`);
    await clickhouse.command(`DROP DATABASE IF EXISTS ${DATABASE} SYNC`);
    rmSync(stateDir, { recursive: true, force: true });
  }
  await removeShop();
  // The stack may have crashed. The next start then does it.
  cleanUp.defer(() => removeShop().catch(() => {}));
  await postgres.query(`CREATE DATABASE ${DATABASE}`);
  await clickhouse.command(`CREATE DATABASE ${DATABASE}`);

  const shop = cleanUp.adopt(new Source(urls.postgresUrl), (source) => source.close());
  await shop.query(SHOP);
  const pipe = cleanUp.use(
    createPipe({ ...urls, settings: SETTINGS, stateDir, env: { ...env, WALHOUSE_ALERT_URL: "" } }),
  );
  void keepTrading(shop, cleanUp.adopt(new AbortController(), (stop) => stop.abort()).signal);
  await run(pipe);
}
