import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { type ClickHouseClient, ClickHouseLogLevel, type ClickHouseSettings, createClient } from "@clickhouse/client";
import { WalhouseError } from "../common/errors.ts";
import { readCa } from "../settings/file.ts";
import { credentialsOf, isLoopback, parseUrl } from "../settings/urls.ts";
import { createAgent } from "./agent.ts";
import { clickhouseError } from "./errors.ts";
import { selectSql } from "./select.ts";

/** Long enough for a ClickHouse Cloud service to wake from idle. */
const REQUEST_TIMEOUT_MS = 120_000;

const CONNECT_TIMEOUT_MS = 10_000;

/** Server defaults vary, so all that we rely on is set. */
const SETTINGS: ClickHouseSettings = {
  async_insert: 0,
  // With several replicas, a sweep must see the rows that were just inserted through another.
  select_sequential_consistency: "1",
  // Waits for the active replicas. With 2, an ALTER would also wait for a Cloud replica that is idle.
  alter_sync: "3",
  mutations_sync: "0",
  final: 0,
  max_partitions_per_insert_block: "0",
  max_query_size: "16777216",
  max_ast_elements: "1000000",
  max_expanded_ast_elements: "5000000",
  data_type_default_nullable: 0,
  wait_end_of_query: 1,
};

function serverUrl(raw: string): URL {
  const example = "https://user:password@host:8443/database";
  const url = parseUrl(raw, "WALHOUSE_CLICKHOUSE_URL", ["https", "http", "clickhouse"], example);
  if (url.port === "9000" || url.port === "9440")
    throw new WalhouseError(
      "ENVIRONMENT_INVALID",
      `WALHOUSE_CLICKHOUSE_URL has the native port ${url.port}; walhouse speaks HTTP, on 8443 or 8123`,
    );
  return url.protocol === "clickhouse:"
    ? new URL(url.href.replace("clickhouse", url.port === "8123" ? "http" : "https"))
    : url;
}

/** Traffic that leaves the machine is paid for. `?compress=1` or `0` says otherwise, as for a tunnel. */
function compresses({ hostname, searchParams }: URL): boolean {
  const asked = searchParams.get("compress");
  return asked === null ? !isLoopback(hostname) : /^(1|true)$/i.test(asked);
}

/** The ClickHouse database. */
export class Target {
  readonly database: string;
  readonly user: string;
  readonly #client: ClickHouseClient;
  /** It shares the other's connections. */
  readonly #inserter: ClickHouseClient;

  constructor(raw: string, caPath?: string, connectTimeoutMs = CONNECT_TIMEOUT_MS) {
    const url = serverUrl(raw);
    const { user, password, database } = credentialsOf(url);
    this.database = database || url.searchParams.get("database") || "default";
    this.user = user || "default";
    const options: Parameters<typeof createClient>[0] = {
      url: url.origin,
      username: this.user,
      password,
      database: this.database,
      application: "walhouse",
      http_agent: createAgent(url, connectTimeoutMs, caPath ? readCa(caPath) : undefined),
      request_timeout: REQUEST_TIMEOUT_MS,
      clickhouse_settings: SETTINGS,
      // The client's own log lines quote queries and server errors.
      log: { level: ClickHouseLogLevel.OFF },
    };
    this.#client = createClient(options);
    this.#inserter = compresses(url)
      ? createClient({ ...options, compression: { request: { codec: "zstd", level: 1 } } })
      : this.#client;
  }

  async query<Row>(sql: string): Promise<Row[]> {
    try {
      return await (await this.#client.query({ query: sql, format: "JSONEachRow" })).json<Row>();
    } catch (error) {
      throw clickhouseError(error);
    }
  }

  async command(sql: string): Promise<void> {
    await this.#client.command({ query: sql }).catch((error: unknown) => Promise.reject(clickhouseError(error)));
  }

  /** The number of rows in what follows FROM. It stops counting at `limit`. */
  async count(from: string, limit?: number): Promise<number> {
    const rows = limit === undefined ? from : `(SELECT 1 FROM ${from} LIMIT ${limit})`;
    const [row] = await this.query<{ rows: string }>(selectSql({ rows: "toString(count())" }, rows));
    return Number(row?.rows);
  }

  /** Like `command`, but its errors may quote a row, and are masked as an insert's are. */
  async insertSelect(sql: string): Promise<void> {
    await this.#client.command({ query: sql }).catch((error: unknown) => Promise.reject(clickhouseError(error, true)));
  }

  /** For statements that take no FORMAT clause. */
  async text(sql: string): Promise<string> {
    try {
      return await text((await this.#client.exec({ query: sql })).stream);
    } catch (error) {
      throw clickhouseError(error);
    }
  }

  /** `sql` ends in its FORMAT clause, and `data` is in that format. */
  async insert(sql: string, data: Buffer[]): Promise<void> {
    try {
      const values = Readable.from(data, { objectMode: false });
      await text((await this.#inserter.exec({ query: sql, values })).stream);
    } catch (error) {
      throw clickhouseError(error, true);
    }
  }

  close(): Promise<void> {
    return this.#client.close();
  }
}
