import type { Runtime } from "./runtime.ts";

/** Raises the alarm, and logs the cause for whoever answers it. */
export function reportGap({ telemetry }: Runtime, cause: string): void {
  telemetry.metric("Gaps", 1);
  telemetry.log("warn", `Changes were missed: ${cause}`);
}
