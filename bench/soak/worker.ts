// `walhouse run` with a short lease, so that a killed holder does not keep the others idle. It says which leases it holds.

import { writeSync } from "node:fs";
import { enableCompileCache, flushCompileCache } from "node:module";
import { growHeapFreely } from "../../packages/common/heap.ts";
import { TUNING } from "../../packages/engine/resources.ts";

enableCompileCache();
const { Host } = await import("../../packages/hosts/process/host.ts");
const { Pipe } = await import("../../packages/hosts/process/pipe.ts");
const { run } = await import("../../packages/hosts/cli/commands/run.ts");
const { terminalTelemetry } = await import("../../packages/hosts/cli/terminal.ts");
// Node would write the cache on exit, which a killed process never reaches.
flushCompileCache();

growHeapFreely();
/** Small, so that kills land within copies, and within reads ahead. */
const tuning = { leaseMs: 1500, chunkBytes: 1 << 20, ahead: { ...TUNING.ahead, stepBytes: 1 << 16 } };
const host = new Host({ telemetry: terminalTelemetry, tuning });
for (const name of ["poller", "sync", "copy"]) {
  const document = host.services.state[name];
  const hold = document.hold.bind(document);
  document.hold = (work) =>
    hold((lease) => {
      writeSync(1, `+${name}\n`);
      return work(lease).finally(() => writeSync(1, `-${name}\n`));
    });
}
await run(new Pipe(host)).finally(() => host.close());
