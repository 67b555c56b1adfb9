import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { RunError } from "@pulumi/pulumi/errors.js";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadConfiguration } from "../../packages/infra/configuration.ts";

test.each([
  ["no settings file", undefined, /walhouse\.json cannot be read/],
  ["a missing CA", { tls: { postgresCa: "absent.pem" } }, /absent\.pem does not exist/],
  ["a CA that is none", { tls: { clickhouseCa: "walhouse.json" } }, /holds no PEM certificate/],
  ["no subnets", { aws: { vpc: { subnets: [], securityGroups: ["sg-a"] } } }, /at least one subnet/],
  ["no security groups", { aws: { vpc: { subnets: ["subnet-a"], securityGroups: [] } } }, /one security group/],
])("a deploy stops at %s", (_what, settings, message) => {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-settings-"));
  const file = path.join(folder, "walhouse.json");
  if (settings) fs.writeFileSync(file, JSON.stringify(settings));
  vi.stubEnv("WALHOUSE_CONFIG", file).stubGlobal("$util", { RunError });
  onTestFinished(() => {
    vi.unstubAllEnvs().unstubAllGlobals();
    fs.rmSync(folder, { recursive: true });
  });

  expect(loadConfiguration).toThrow(RunError);
  expect(loadConfiguration).toThrow(message);
});
