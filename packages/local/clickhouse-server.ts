// The process that holds the ClickHouse engine, behind as much of the HTTP interface as clients need.
import { randomUUID } from "node:crypto";
import fs from "node:fs/promises";
import http from "node:http";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { createZstdDecompress } from "node:zlib";
import { Session } from "chdb";
import { growHeapFreely } from "../system/heap.ts";
import { insertFromFile, preamble } from "./clickhouse-sql.ts";
import { HOST } from "./ports.ts";
import { refuseWebPages } from "./web-pages.ts";

// A server's own limit on the URL, which holds the column list of an insert.
const MAX_URL_BYTES = 1 << 20;
const SPOOL_BUFFER_BYTES = 4 << 20;

const [port, dataDir, database] = process.argv.slice(2);

/**
 * A session costs about a millisecond, and none is used twice: it would keep its settings, and after a failed query
 * it would put that query's partial output in front of the next result.
 */
async function execute(sql: string, parameters: URLSearchParams): Promise<Uint8Array> {
  using session = new Session(dataDir);
  await session.queryAsync(preamble(parameters, process.env.WALHOUSE_CLICKHOUSE_COMPATIBILITY));
  const result = await session.queryAsync(sql, { format: parameters.get("default_format") ?? "TabSeparated" });
  return result.bytes();
}

/** The file has no name: a kill leaves nothing behind, and INFILE cannot take a `*` in its path for a pattern. */
async function withBodyInFile<T>(request: http.IncomingMessage, use: (file: string) => Promise<T>): Promise<T> {
  const name = `${dataDir}.${randomUUID()}`;
  await using writer = await fs.open(name, "w");
  await using reader = await fs.open(name);
  await fs.rm(name);
  // This rejects if the client goes away before the body ends, so half a body inserts nothing.
  const unpack = request.headers["content-encoding"] === "zstd" ? [createZstdDecompress()] : [];
  await pipeline([request, ...unpack, writer.createWriteStream({ highWaterMark: SPOOL_BUFFER_BYTES })]);
  return await use(`/dev/fd/${reader.fd}`);
}

async function answer(request: http.IncomingMessage): Promise<Uint8Array | string> {
  const { pathname, searchParams: parameters } = new URL(request.url ?? "/", `http://${HOST}`);
  const query = parameters.get("query") ?? "";
  if (request.method !== "POST") {
    if (pathname === "/ping" || !query) return "Ok.\n";
    parameters.set("readonly", "2");
  }

  const insert = insertFromFile(query);
  if (insert) return withBodyInFile(request, (file) => execute(insert(file), parameters));
  return execute(`${query}\n${await text(request)}`.trimStart(), parameters);
}

function fail(response: http.ServerResponse, error: unknown): void {
  // The engine wraps the error of an insert in a second copy of its code and name.
  const message = (error instanceof Error ? error.message : String(error)).replace(
    /^Code: \d+\. DB::Exception: (Code: \d+\. .*)\. \(\w+\)\s*$/s,
    "$1",
  );
  const code = message.match(/^Code: (\d+)/)?.[1];
  response.writeHead(500, code ? { "X-ClickHouse-Exception-Code": code } : {}).end(`${message}\n`);
}

growHeapFreely();

// The engine shuts down with its last session, so this one stays open. It also locks the folder.
new Session(dataDir).query(`CREATE DATABASE IF NOT EXISTS ${database} ENGINE = Atomic`);

const options = { maxHeaderSize: MAX_URL_BYTES, requestTimeout: 0, keepAliveTimeout: 0 };
const server = http.createServer(options, (request, response) => {
  answer(request).then(
    (body) => response.end(body),
    (error) => fail(response, error),
  );
});
refuseWebPages(server).listen(Number(port), HOST);
