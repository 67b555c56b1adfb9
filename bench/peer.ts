import { setTimeout as sleep } from "node:timers/promises";
import { clickhouseText } from "../test/support/pipe.ts";
import { listed, medians, seconds } from "./measure.ts";
import { addSales, checkEqual, cli, onEmbedded, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const ROWS = 1_000_000;
/** Each is three updates. */
const TRANSACTIONS = 100_000;

/** ClickHouse's MaterializedPostgreSQL engine, on the same tables and WAL. It cannot pause, so it is locked out. */
function peerOf(pipe, tables) {
  const url = pipe.clickhouseUrl;
  const until = async (sql, wanted) => {
    for (const end = Date.now() + 600_000; Date.now() < end; await sleep(100))
      if (Number(await clickhouseText(url, sql).catch(() => 0)) >= wanted) return;
    throw new Error("The peer did not catch up");
  };
  return {
    until,
    holds: (rows) => until("SELECT sum(rows) FROM system.parts WHERE active AND database = 'peer'", rows),
    async create() {
      await pipe.postgres("CREATE ROLE peer SUPERUSER LOGIN PASSWORD 'peer'");
      const engine = `MaterializedPostgreSQL('${new URL(pipe.env.WALHOUSE_POSTGRES_URL).host}', '${pipe.name}', 'peer', 'peer')`;
      const settings = `materialized_postgresql_backoff_max_ms = 200, materialized_postgresql_tables_list = '${tables}'`;
      await clickhouseText(url, `CREATE DATABASE peer ENGINE = ${engine} SETTINGS ${settings}`, {
        allow_experimental_database_materialized_postgresql: "1",
      });
    },
    async lockOut() {
      await sleep(2000);
      await pipe.postgres("ALTER ROLE peer NOLOGIN");
      await pipe.postgres("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'peer'");
    },
    letIn: () => pipe.postgres("ALTER ROLE peer LOGIN"),
  };
}

const compared = (ours, theirs) =>
  `${(theirs / ours).toFixed(2)} times the peer (${listed({ walhouse: ours, peer: theirs }, 1, "s")})`;

const STORES = { embedded: onEmbedded, "AWS stand-ins": onNewStack };

async function insertsOn(store) {
  const times = await medians(() =>
    STORES[store]({}, async (pipe) => {
      const peer = peerOf(pipe, "sales");
      await pipe.postgres(SALES);
      await addSales(pipe, 0, ROWS);
      await pipe.postgres("VACUUM ANALYZE sales");
      await pipe.postgres("CHECKPOINT");
      await cli(pipe, "setup");
      const copy = await seconds(() => cli(pipe, "sync"));
      await checkEqual(pipe, SALES_TOTALS);
      const peerCopy = await seconds(() => peer.create().then(() => peer.holds(ROWS)));
      await peer.lockOut();
      await addSales(pipe, ROWS, ROWS);
      const decoding = await seconds(() =>
        pipe.postgres(`SET work_mem = '256MB'; SELECT count(*) FROM
        pg_logical_slot_peek_binary_changes('${pipe.slot}', NULL, NULL, 'proto_version', '1', 'publication_names', '${pipe.name}')`),
      );
      const catchUp = await seconds(() => cli(pipe, "sync"));
      const peerCatchUp = await seconds(() => peer.letIn().then(() => peer.holds(2 * ROWS)));
      await cli(pipe, "verify");
      return { copy, peerCopy, catchUp, peerCatchUp, decoding };
    }),
  );
  console.log(`First copy of 1M rows, ${store}: ${compared(times.copy, times.peerCopy)}`);
  console.log(
    `Catch-up on 1M inserts, ${store}: ${compared(times.catchUp, times.peerCatchUp)}; decoding alone ${times.decoding.toFixed(1)} s`,
  );
}

export async function inserts() {
  for (const store of Object.keys(STORES)) await insertsOn(store);
}

async function pgbenchOn(store) {
  const tables = ["pgbench_accounts", "pgbench_tellers", "pgbench_branches"];
  const times = await medians(() =>
    STORES[store]({ tables }, async (pipe) => {
      const peer = peerOf(pipe, tables.join());
      await pipe.pgbench("-q", "-i", "-s", "2");
      await pipe.setup();
      await peer.create();
      await peer.holds(200_022);
      await peer.lockOut();
      await pipe.postgres(`ALTER DATABASE ${pipe.name} SET synchronous_commit = off`);
      await pipe.pgbench("-n", "-M", "prepared", "-c", "2", "-t", String(TRANSACTIONS / 2));
      await pipe.postgres("INSERT INTO pgbench_branches VALUES (99, 0)");
      await pipe.postgres("CHECKPOINT");
      const ours = await seconds(() => cli(pipe, "sync"));
      const theirs = await seconds(() =>
        peer.letIn().then(() => peer.until("SELECT max(bid) FROM peer.pgbench_branches", 99)),
      );
      await cli(pipe, "verify");
      return { ours, theirs };
    }),
  );
  const count = TRANSACTIONS.toLocaleString("en");
  console.log(`Catch-up on ${count} pgbench transactions, ${store}: ${compared(times.ours, times.theirs)}`);
}

export async function pgbench() {
  for (const store of Object.keys(STORES)) await pgbenchOn(store);
}
