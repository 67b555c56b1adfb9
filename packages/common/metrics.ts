export const METRIC_NAMESPACE = "walhouse";

/** The one dimension of every metric. Tables are no dimension, since each series costs money. */
export const METRIC_DIMENSION = "service";

/** Every metric that the functions emit, with its unit. Gauges come from the poller, once per invocation, but for two. */
export const METRICS = {
  /** Gauge: the age of the newest point in the stream that ClickHouse is known to have reached. */
  LagSeconds: "Seconds",
  /** Gauge: the age of the source time up to which the stalest table is complete. */
  StalestTableSeconds: "Seconds",
  /** Gauge: WAL that the slot keeps Postgres from removing. */
  SlotBytes: "Bytes",
  /** Gauge. */
  PausedTables: "Count",
  /** Gauge: tables that differ from Postgres until someone asks for a refresh. */
  RefreshesNeeded: "Count",
  /** Gauge: tables that the settings select, and that are not replicated. */
  LeftOutTables: "Count",
  /** Gauge, from the copy function, while rows are being written: users' views and dictionaries that fail. */
  BrokenViews: "Count",
  /** Gauge, from the audit: the age of the oldest time at which a table was last found equal. */
  OldestVerifiedSeconds: "Seconds",
  Rows: "Count",
  SchemaChanges: "Count",
  OmittedDefaults: "Count",
  UnfitValues: "Count",
  Refreshes: "Count",
  Gaps: "Count",
  RepairedRows: "Count",
} as const;

export type MetricName = keyof typeof METRICS;

/** Where the functions report: CloudWatch when deployed, the terminal under the CLI. */
export interface Telemetry {
  log(level: "info" | "warn" | "error", message: string, fields?: Record<string, string | number>): void;
  metric(name: MetricName, value: number): void;
}
