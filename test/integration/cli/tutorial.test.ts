import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { findPostgres } from "../../../packages/dev/postgres-bin.ts";
import { CLI } from "../../support/cli.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { clickhouseText } from "../../support/pipe.ts";
import { leaveCheckout } from "../../support/user.ts";

const TUTORIAL = fs.readFileSync(new URL("../../../docs/tutorial.md", import.meta.url), "utf8");
const NPX = `npx() { shift; "${process.execPath}" "${CLI}" "$@"; }`;

const linesOf = (text) =>
  text
    .trim()
    .split("\n")
    .map((line) => line.trim().replace(/\s+/g, " "));

// A `sh` block runs in a shell, and a `sql` block in ClickHouse. A `text` block is a query's whole answer, or some of
// what a shell has printed.
test("the tutorial's commands give what it says", async () => {
  const cwd = leaveCheckout();
  const pipe = await newPipe({ name: "shop" });
  const { WALHOUSE_POSTGRES_URL, WALHOUSE_CLICKHOUSE_URL } = pipe.env;
  const PATH = [await findPostgres(), process.env.PATH].join(path.delimiter);
  const env = { ...process.env, NO_COLOR: "1", PATH, WALHOUSE_POSTGRES_URL, WALHOUSE_CLICKHOUSE_URL };
  const runners = {
    sh: async (script) => (await promisify(execFile)("bash", ["-ec", `${NPX}\n${script}`], { cwd, env })).stdout,
    sql: (query) => clickhouseText(pipe.clickhouseUrl, query),
  };

  const [urls, ...blocks] = TUTORIAL.matchAll(/```(\w+)\n(.*?)```/gs).map(([, kind, text]) => ({ kind, text }));
  expect(urls.text.match(/\w+(?==)/g)).toEqual(["WALHOUSE_POSTGRES_URL", "WALHOUSE_CLICKHOUSE_URL"]);
  let last;
  for (const { kind, text } of blocks) {
    if (kind !== "text") last = { kind, lines: linesOf(await runners[kind](text)) };
    else if (last.kind === "sql") expect(last.lines).toEqual(linesOf(text));
    else for (const line of linesOf(text)) expect(last.lines.join("\n")).toContain(line);
  }
  expect(last.lines.join()).toContain("torn down");
  expect(fs.readdirSync(path.join(cwd, ".walhouse/pipes"))).toEqual(["shop"]);
});
