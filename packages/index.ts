// What `import … from "walhouse"` gives. docs/api.md describes it.
export { type ErrorCode, type Problem, remedyOf, WalhouseError } from "./core/errors.ts";
export type { Finding } from "./core/finding.ts";
export type { MetricName, Telemetry } from "./core/metrics.ts";
export type { Settings, SettingsInput } from "./core/settings/settings.ts";
export { type CheckReport, fixScript } from "./pipeline/api/check-report.ts";
export type { InitReport } from "./pipeline/api/init.ts";
export { createPipe, type Pipe, type PipeOptions } from "./pipeline/api/pipe.ts";
export type { PlanOptions } from "./pipeline/api/plan.ts";
export type { RefreshNotice } from "./pipeline/api/refresh.ts";
export type { SetupReport } from "./pipeline/api/setup.ts";
export type { Status } from "./pipeline/api/status.ts";
export type { SyncOptions, SyncReport } from "./pipeline/api/sync.ts";
export type { TableStatus } from "./pipeline/api/table-status.ts";
export type { TeardownReport } from "./pipeline/api/teardown.ts";
export type { RunOptions } from "./pipeline/api/triggers.ts";
export type { TableVerdict, VerifyOptions } from "./pipeline/api/verify.ts";
export { type Migration, readMigrationFiles } from "./plan/migration-files.ts";
export { type Plan, planFails, type TablePlan } from "./plan/report.ts";
