// What `import … from "walhouse"` gives. docs/api.md describes it.
export { type ErrorCode, type Problem, remedyOf, WalhouseError } from "./common/errors.ts";
export type { Finding } from "./common/finding.ts";
export type { MetricName, Telemetry } from "./common/metrics.ts";
export type { BrokenView } from "./features/views/dependents.ts";
export type { UpgradeReport } from "./features/views/upgrade.ts";
export { createPipe, type Pipe, type PipeOptions } from "./hosts/process/pipe.ts";
export type { RunOptions, UiOptions } from "./hosts/process/run.ts";
export type { Settings, SettingsInput } from "./settings/schema.ts";
export { type CheckReport, fixScript } from "./tools/check/report.ts";
export type { Alert } from "./tools/health/alerts.ts";
export type { Cause, FailingRule, Health, RuleId } from "./tools/health/rules.ts";
export type { InitReport } from "./tools/init/init.ts";

export type { PlanOptions } from "./tools/plan/command.ts";
export { type Migration, readMigrationFiles } from "./tools/plan/migration-files.ts";
export { type FailOn, type Plan, planFails, type TablePlan } from "./tools/plan/report.ts";
export type { RefreshNotice } from "./tools/refresh.ts";
export type { SetupReport } from "./tools/setup.ts";
export type { ColumnStatus } from "./tools/status/columns.ts";
export type { Status, StatusOptions } from "./tools/status/status.ts";
export type { TableStatus } from "./tools/status/table-status.ts";
export type { SyncOptions, SyncReport } from "./tools/sync.ts";
export type { TeardownReport } from "./tools/teardown.ts";
export type { UpgradeOptions } from "./tools/upgrade.ts";
export type { TableVerdict, VerifyOptions } from "./tools/verify/command.ts";
