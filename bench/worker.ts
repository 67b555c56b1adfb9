import { growHeapFreely } from "../packages/common/heap.ts";
import { quietTelemetry } from "../packages/hosts/cli/terminal.ts";
import { Host } from "../packages/hosts/process/host.ts";
import { connect } from "./link.ts";

// One function in a process of its own. What it invokes goes back to the benchmark.
growHeapFreely();
const host = new Host({ telemetry: quietTelemetry }, false);
const run = host.call.bind(host);
const ask = connect(process, (kind, name, event) => (kind === "usage" ? process.resourceUsage() : run(name, event)));
host.call = (name, event) => ask("call", name, event);
host.callWorker = (name, event) => ask("callWorker", name, event);
host.start = (name, event) => ask("start", name, event);
process.on("disconnect", () => process.exit());
