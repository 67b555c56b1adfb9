import { expect, onTestFinished, test, vi } from "vitest";
import { cloudWatchTelemetry } from "../../packages/hosts/lambda/middleware.ts";

test("a function's log has no control character, even once its JSON is read", () => {
  const lines = [];
  const write = vi.spyOn(process.stdout, "write").mockImplementation((line) => lines.push(String(line)) > 0);
  onTestFinished(() => write.mockRestore());
  cloudWatchTelemetry("request").log("info", "a\nb", { table: "c\u009b31m" });
  expect(JSON.parse(lines[0])).toMatchObject({ message: "a\\nb", table: "c\\u009b31m" });
});
