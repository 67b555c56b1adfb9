import { once } from "node:events";
import net from "node:net";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { provision } from "../packages/tools/setup.ts";
import { syncApart } from "./apart.ts";
import { listed, medians } from "./measure.ts";
import { addSales, checkEqual, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const BYTES_A_SECOND = 6_000_000;
/** Timers are coarse, so a connection may be this far ahead of its rate. */
const BURST_MS = 20;

async function* capped(chunks) {
  let freeAtMs = 0;
  for await (const chunk of chunks) {
    freeAtMs = Math.max(freeAtMs, performance.now()) + (1000 * chunk.length) / BYTES_A_SECOND;
    const aheadMs = freeAtMs - performance.now();
    if (aheadMs > BURST_MS) await sleep(aheadMs - BURST_MS);
    yield chunk;
  }
}

/** The same server, behind a proxy that caps each connection in each direction. */
async function behindCap(address, cleanUp) {
  const url = new URL(address);
  const { hostname, port } = url;
  const proxy = net.createServer({ noDelay: true }, (client) => {
    const server = net.connect({ host: hostname, port: Number(port), noDelay: true });
    Promise.all([pipeline(client, capped, server), pipeline(server, capped, client)]).catch(() => {});
  });
  await once(proxy.listen(0, hostname), "listening");
  cleanUp.defer(() => void proxy.close());
  url.port = proxy.address().port;
  return url.href;
}

const copySeconds = (copyConnections) =>
  onNewStack({ copyConnections }, async (pipe) => {
    using cleanUp = new DisposableStack();
    await pipe.postgres(SALES);
    await addSales(pipe, 0, 1_000_000);
    await pipe.postgres("VACUUM sales");
    await provision(pipe.host);
    const env = { ...pipe.env };
    for (const name of ["WALHOUSE_POSTGRES_URL", "WALHOUSE_CLICKHOUSE_URL"])
      env[name] = await behindCap(env[name], cleanUp);
    const { time } = await syncApart(env);
    await checkEqual(pipe, SALES_TOTALS);
    return time;
  });

export async function fanOut() {
  const times = await medians(async () => ({ one: await copySeconds(1), four: await copySeconds(4) }));
  const speedUp = (times.one / times.four).toFixed(2);
  console.log(
    `Copy of 1M rows at ${BYTES_A_SECOND / 1e6} MB/s a connection: four workers are ${speedUp} times as fast as one (${listed(times, 1, "s")})`,
  );
}
