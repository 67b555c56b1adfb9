import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // These are long, and have scripts of their own.
    exclude: ["test/package/**", "test/faults/**", "test/infra/**", "test/page/**"],
    globalSetup: "test/support/global-setup.ts",
    maxWorkers: 2,
    testTimeout: 180_000,
    hookTimeout: 180_000,
    teardownTimeout: 60_000,
  },
});
