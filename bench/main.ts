import os from "node:os";
import { auditCost, auditPass } from "./audit.ts";
import { bundles } from "./bundles.ts";
import { fanOut } from "./fan-out.ts";
import { fsync } from "./fsync.ts";
import { hashing } from "./hashing.ts";
import { historyCatchUp, historyRead } from "./history.ts";
import { idleSync, keyless } from "./keyless.ts";
import { latency } from "./latency.ts";
import { RUNS } from "./measure.ts";
import { inserts, pgbench } from "./peer.ts";
import { plan } from "./plan.ts";
import { protocol } from "./protocol.ts";
import { queries } from "./queries.ts";
import { scale, stages } from "./scale.ts";
import { sizes } from "./sizes.ts";
import { sortKey } from "./sort-key.ts";
import { tables } from "./tables.ts";
import { tenants } from "./tenants.ts";
import { ttl } from "./ttl.ts";
import { auditUsage, usage } from "./usage.ts";
import { manyWatched, watched } from "./watched.ts";

const BENCHMARKS = {
  inserts,
  pgbench,
  protocol,
  latency,
  bundles,
  stages,
  scale,
  "fan-out": fanOut,
  sizes,
  "sort-key": sortKey,
  keyless,
  "idle-sync": idleSync,
  ttl,
  hashing,
  queries,
  "audit-pass": auditPass,
  "audit-cost": auditCost,
  "history-catch-up": historyCatchUp,
  "history-read": historyRead,
  fsync,
  plan,
  tables,
  tenants,
  usage,
  "audit-usage": auditUsage,
  watched,
  "watched-tables": manyWatched,
};
const QUICK = ["inserts", "pgbench", "bundles", "stages", "sort-key", "keyless", "plan", "tables"];

const names = process.argv.length > 2 ? process.argv.slice(2) : QUICK;
const unknown = names.find((name) => !Object.hasOwn(BENCHMARKS, name));
if (unknown) {
  console.error(`There is no benchmark ${unknown}. There are: ${Object.keys(BENCHMARKS).join(", ")}.`);
  process.exit(1);
}
console.log(
  `${os.availableParallelism()} cores of ${os.cpus()[0].model}, Node ${process.versions.node}, median of ${RUNS}`,
);
for (const name of names) await BENCHMARKS[name]();
