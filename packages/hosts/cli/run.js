// For the package's scripts: `node packages/hosts/cli/run.js PROGRAM [ARG…]` runs a program with the right Node first on the
// PATH and every dependency installed. PROGRAM is `node`, or the bin of a dependency.
import path from "node:path";
import { handOver, prepare, root } from "./bootstrap.js";

const { env } = await prepare({ devDependencies: true });
const PATH = [path.join(root, "node_modules", ".bin"), env.PATH].join(path.delimiter);
await handOver(process.argv.slice(2), { ...env, PATH });
