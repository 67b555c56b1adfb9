import { growHeapFreely } from "../packages/common/heap.ts";
import { openComparison } from "../packages/features/audit/compare/comparison.ts";
import { advance, canAdvance, hasEnded, newPass } from "../packages/features/audit/compare/pass.ts";
import { quietTelemetry } from "../packages/hosts/cli/terminal.ts";
import { Host } from "../packages/hosts/process/host.ts";
import { connect } from "./link.ts";

// One function in a process of its own. What it invokes goes back to the benchmark.
growHeapFreely();
const host = new Host({ telemetry: quietTelemetry, tuning: { handoverBytes: 0 } }, false);
const run = host.call.bind(host);
const proven = new Map();
async function pass() {
  for (const table of (await host.services.state.sync.read((all) => all.keys())).entries.values()) {
    const comparison = await openComparison(host.services, table);
    let state = { ...newPass(comparison.layout, await comparison.now()), proven: proven.get(table.oid) ?? [] };
    while (canAdvance(state)) state = await advance(comparison, state);
    if (!hasEnded(state)) throw new Error("The tables differ");
    proven.set(table.oid, state.proven);
  }
}
const ask = connect(process, (kind, name, event) => {
  if (kind === "pass") return pass();
  return kind === "usage" ? process.resourceUsage() : run(name, event);
});
host.call = (name, event) => ask("call", name, event);
host.callWorker = (name, event) => ask("callWorker", name, event);
host.start = (name, event) => ask("start", name, event);
process.on("disconnect", () => process.exit());
