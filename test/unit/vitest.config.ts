import { defineConfig } from "vitest/config";

// These need no server, and share no state.
export default defineConfig({
  test: { include: ["test/unit/**/*.test.ts"], isolate: false, maxWorkers: 2, testTimeout: 60_000 },
});
