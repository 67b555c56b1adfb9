import { defineConfig } from "vitest/config";
import base from "../../../vitest.config.ts";

export default defineConfig({ test: { ...base.test, include: ["test/faults/every-call/*.test.ts"], exclude: [] } });
