import { defineConfig } from "vitest/config";
import base from "../../vitest.config.ts";

export default defineConfig({
  test: {
    ...base.test,
    include: ["test/page/*.test.ts"],
    exclude: [],
    expect: { poll: { timeout: 60_000, interval: 200 } },
  },
});
