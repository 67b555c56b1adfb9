// Searches for a marked value wherever a pipe could leave one.
import fs from "node:fs";
import path from "node:path";
import { zstdDecompressSync } from "node:zlib";
import { onTestFinished, vi } from "vitest";
import { Target } from "../../packages/clickhouse/target.ts";
import { Session } from "../../packages/postgres/connection/session.ts";
import { Bucket } from "../../packages/state/aws/bucket.ts";
import { SqsQueue } from "../../packages/state/aws/sqs-queue.ts";
import { StateTable } from "../../packages/state/aws/state-table.ts";
import { clickhouseText } from "./pipe.ts";

const ZSTD_FRAME = Buffer.from("28b52ffd", "hex");

/** Whether the marker is in the bytes, or in anything in them that is compressed or in base64, at any depth. */
export function holds(bytes, marker) {
  if (bytes.includes(marker) || bytes.includes(Buffer.from(marker).toString("hex").toUpperCase())) return true;
  const inner = [...bytes.toString("latin1").matchAll(/"data":"([\w+/]+)/g)].map(([, text]) =>
    Buffer.from(text, "base64"),
  );
  for (let at = bytes.indexOf(ZSTD_FRAME); at >= 0; at = bytes.indexOf(ZSTD_FRAME, at + 1)) {
    try {
      inner.push(zstdDecompressSync(bytes.subarray(at)));
    } catch {
      // What is left of a frame in a free page of SQLite.
    }
  }
  return inner.some((each) => holds(each, marker));
}

const asBytes = (value) => {
  if (value instanceof Uint8Array) return [Buffer.from(value)];
  if (value instanceof Map) return asBytes([...value]);
  return value && typeof value === "object" ? Object.values(value).flatMap(asBytes) : [Buffer.from(String(value))];
};

/** Records all that is handed to the stores and to both databases from now on, which is more than a query log has. */
export function recordTraffic(pipe) {
  const { stores } = pipe.host.services;
  const [state, queue, blobs] = pipe.env.WALHOUSE_LOCAL
    ? [StateTable, SqsQueue, Bucket].map(({ prototype }) => prototype)
    : [stores.state, stores.queue, stores.blobs].map((store) => Object.getPrototypeOf(store));
  const exits = [
    ["a write to the state", state, ["commit", "putItems"]],
    ["a message to the queue", queue, ["send"]],
    ["an object for the bucket", blobs, ["put"]],
    ["a statement to ClickHouse", Target.prototype, ["query", "command", "text", "insert"]],
    ["a statement to Postgres", Session.prototype, ["query", "copyOut"]],
  ];
  const traffic = [];
  for (const [place, prototype, methods] of exits) {
    for (const method of methods) {
      const original = prototype[method];
      const spy = vi.spyOn(prototype, method).mockImplementation(function (...args) {
        traffic.push([place, Buffer.concat(asBytes(args.filter((each) => typeof each !== "function")))]);
        return original.apply(this, args);
      });
      onTestFinished(() => spy.mockRestore());
    }
  }
  return traffic;
}

async function inClickHouse(pipe) {
  const dump = async (sql) => Buffer.from(await clickhouseText(pipe.clickhouseUrl, sql, { apply_deleted_mask: "0" }));
  const tables = await pipe.clickhouse(
    "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'",
  );
  const found = [];
  for (const [name] of tables) found.push([`ClickHouse table ${name}`, await dump(`SELECT * FROM \`${name}\``)]);
  for (const name of ["tables", "mutations", "parts"])
    found.push([`system.${name}`, await dump(`SELECT * FROM system.${name} WHERE database = currentDatabase()`)]);
  return found;
}

async function inStores(pipe) {
  const { state, queue, blobs } = pipe.host.services.stores;
  const ids = await state.ids();
  const messages = (await queue.depth()) > 0 ? await queue.receive(0) : [];
  const found = [
    ...asBytes(await state.getItems(ids)).map((bytes) => ["the state", bytes]),
    ...messages.map(({ body }) => ["the queue", Buffer.from(body)]),
  ];
  for (const id of ["control", "poller", "batch-sync"])
    found.push(["the state", Buffer.from(JSON.stringify((await state.read(id)) ?? ""))]);
  for (const key of await blobs.list("", "")) found.push(["the bucket", await blobs.get(key)]);
  const folder = pipe.env.WALHOUSE_STATE_DIR;
  for (const file of fs.existsSync(folder) ? fs.readdirSync(folder, { recursive: true, withFileTypes: true }) : [])
    if (file.isFile()) found.push(["the state's folder", fs.readFileSync(path.join(file.parentPath, file.name))]);
  return found;
}

/** The places that have the marker now, and those of `traffic` that it has passed through. */
export async function tracesOf(pipe, marker, traffic = []) {
  const places = [
    ...traffic,
    ...(await inStores(pipe)),
    ...(await inClickHouse(pipe)),
    ["the log", Buffer.from(JSON.stringify(pipe.logs))],
    ["status", Buffer.from(JSON.stringify(await pipe.status()))],
  ];
  return [...new Set(places.flatMap(([place, bytes]) => (holds(bytes, marker) ? String(place) : [])))].sort();
}
