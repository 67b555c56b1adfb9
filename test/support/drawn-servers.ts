// Servers whose settings are drawn from those that providers and DBAs change. Each has the values to choose from.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { postgres } from "./pipe.ts";
import { Random } from "./random.ts";
import { startTestStack } from "./stack.ts";

/** For all of Postgres, the application included. */
const SERVER = {
  logical_decoding_work_mem: ["64kB", "256MB"],
  synchronous_commit: ["off", "remote_apply"],
  wal_compression: ["on"],
  wal_log_hints: ["on"],
  full_page_writes: ["off"],
  wal_sender_timeout: ["1s", "0"],
  max_wal_size: ["32MB"],
  max_slot_wal_keep_size: ["10GB"],
  track_commit_timestamp: ["on"],
  track_activities: ["off"],
  max_connections: [40, 100],
  shared_buffers: ["16MB"],
};

/** For walhouse's role alone, since the tests' own sessions are not made to survive them. Older servers lack some. */
const ROLE = {
  statement_timeout: ["2s", "30s"],
  lock_timeout: ["1ms", "1h"],
  transaction_timeout: ["2s"],
  idle_session_timeout: ["2s"],
  idle_in_transaction_session_timeout: ["5ms"],
  default_transaction_isolation: ["repeatable read", "serializable"],
  default_transaction_deferrable: ["on"],
  search_path: ["", "away", "public, pg_catalog"],
  row_security: ["on"],
  client_encoding: ["LATIN1", "SQL_ASCII"],
  client_min_messages: ["debug1", "error"],
  DateStyle: ["SQL, DMY", "German", "Postgres, MDY"],
  IntervalStyle: ["sql_standard", "postgres_verbose"],
  TimeZone: ["Asia/Kathmandu", "America/St_Johns"],
  extra_float_digits: ["0", "-3"],
  bytea_output: ["escape"],
  standard_conforming_strings: ["off"],
  backslash_quote: ["off"],
  array_nulls: ["off"],
  transform_null_equals: ["on"],
  quote_all_identifiers: ["on"],
  xmloption: ["document"],
  exit_on_error: ["on"],
  work_mem: ["64kB"],
  temp_file_limit: ["5GB"],
  jit_above_cost: ["0"],
  enable_seqscan: ["off"],
  enable_nestloop: ["off"],
  enable_partitionwise_aggregate: ["on"],
  constraint_exclusion: ["on"],
  plan_cache_mode: ["force_generic_plan"],
  parallel_setup_cost: ["0"],
  min_parallel_table_scan_size: ["0"],
  stats_fetch_consistency: ["none", "snapshot"],
};

/** The profile of walhouse's user in ClickHouse. */
const PROFILE = {
  compatibility: ["25.8"],
  async_insert: [1],
  wait_for_async_insert: [0],
  final: [1],
  join_use_nulls: [1],
  prefer_column_name_to_alias: [1],
  data_type_default_nullable: [1],
  cast_keep_nullable: [1],
  transform_null_in: [1],
  aggregate_functions_null_for_empty: [1],
  empty_result_for_aggregation_by_empty_set: [1],
  do_not_merge_across_partitions_select_final: [1],
  use_query_cache: [1],
  mutations_sync: [2],
  optimize_on_insert: [0],
  max_threads: [1],
  max_partitions_per_insert_block: [10],
  max_execution_time: [60],
  session_timezone: ["Asia/Kathmandu"],
  date_time_input_format: ["basic", "best_effort"],
  date_time_output_format: ["iso", "unix_timestamp"],
  output_format_json_quote_64bit_integers: [0, 1],
  output_format_decimal_trailing_zeros: [1],
  enable_http_compression: [1],
  send_progress_in_http_headers: [1],
};

const ROLE_LOGIN = { username: "walhouse_drawn", password: "drawn" };

/**
 * Starts servers with this seed's settings, and calls `play` with their environment and the login that the pipe is to
 * use for Postgres. An error gets the settings added to it.
 */
export async function onDrawnServers(seed, play) {
  const random = new Random(`servers ${seed}`);
  const draw = (choices) =>
    Object.fromEntries(
      Object.entries(choices).flatMap(([name, values]) => (random.chance(0.4) ? [[name, random.pick(values)]] : [])),
    );
  const [server, role, profile] = [SERVER, ROLE, PROFILE].map(draw);
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-drawn-"));
  const stack = await startTestStack({ dir, postgresSettings: { fsync: "off", ...server } }, profile);
  try {
    const url = stack.env.WALHOUSE_POSTGRES_URL;
    const known = new Set((await postgres(url, "SELECT name FROM pg_settings")).flat());
    const { username, password } = ROLE_LOGIN;
    const settings = Object.entries(role)
      .filter(([name]) => known.has(name))
      .map(([name, value]) => `ALTER ROLE ${username} SET ${name} = '${value.replaceAll(", ", "', '")}'`);
    await postgres(url, [`CREATE ROLE ${username} LOGIN SUPERUSER PASSWORD '${password}'`, ...settings].join(";"));
    await play(stack.env, ROLE_LOGIN);
  } catch (error) {
    throw new Error(`${error.message}\n-- ${JSON.stringify({ server, role, profile })}`, { cause: error });
  } finally {
    await stack.stop();
    fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  }
}
