import type { Extensions } from "../engine/extensions.ts";
import { additions } from "../features/additions/additions.ts";
import { audit } from "../features/audit/audit.ts";
import { droppedColumns } from "../features/dropped-columns/dropped-columns.ts";
import { erasing } from "../features/erasure/erasure.ts";
import { history } from "../features/history/history.ts";
import { retention } from "../features/retention/retention.ts";
import { statusTable } from "../features/status-table/status-table.ts";
import { unions } from "../features/unions/unions.ts";
import { views } from "../features/views/views.ts";
import { withholding, withholdingPolicy } from "../features/withholding/policy.ts";
import { appendMode } from "../modes/append/append.ts";
import { keyedMode } from "../modes/keyed/keyed.ts";
import { reloadMode } from "../modes/reload/reload.ts";

/** The one place that says which modes and features the engine runs with. */
export const EXTENSIONS: Extensions = {
  modes: [reloadMode, appendMode, keyedMode],
  // Additions come first, so that no rows are carried into a table that must be built again.
  features: [withholding, additions, droppedColumns, retention, views, unions, history, audit, erasing, statusTable],
  columns: withholdingPolicy,
};
