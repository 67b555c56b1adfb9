// The process that runs ClickHouse. The `chdb` package ships all of clickhouse-local as a library, but its JavaScript
// API offers only sessions, which cannot listen. So this calls the library's `main` with our own arguments.
import { createRequire } from "node:module";
// ClickHouse guards against deep recursion by the bounds of its thread's stack, so every query fails under a library
// that makes foreign calls on a stack of its own, as koffi does.
import { DataType, load, open } from "ffi-rs";

const platform = `${process.platform}-${process.arch}${process.platform === "linux" ? "-gnu" : ""}`;
const argv = ["clickhouse", ...process.argv.slice(2)];

open({ library: "chdb", path: createRequire(import.meta.resolve("chdb")).resolve(`@chdb/lib-${platform}/libchdb.so`) });
load({
  library: "chdb",
  funcName: "chdb_query_cmdline",
  retType: DataType.Void,
  paramsType: [DataType.I32, DataType.StringArray],
  paramsValue: [argv.length, argv],
});

// The call returns only if the server has failed, and ClickHouse has then printed why.
process.exit(1);
