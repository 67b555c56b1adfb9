import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { rootCertificates } from "node:tls";
import { RunError } from "@pulumi/pulumi/errors.js";
import { afterAll, expect, test, vi } from "vitest";
import { configure, loadSettingsFile, settingsToLink } from "../../packages/hosts/sst/configuration.ts";

const root = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-settings-"));
const MANY_CAS = rootCertificates.join("\n");
fs.writeFileSync(path.join(root, "notes.txt"), "no certificate");
fs.writeFileSync(path.join(root, "many.pem"), MANY_CAS);
vi.stubEnv("WALHOUSE_CONFIG", path.join(root, "walhouse.json"));
vi.stubGlobal("$util", { RunError }).stubGlobal("$cli", { paths: { root } });
afterAll(() => {
  vi.unstubAllEnvs().unstubAllGlobals();
  fs.rmSync(root, { recursive: true });
});

test("a deploy from a checkout stops without a settings file", () => {
  expect(loadSettingsFile).toThrow(RunError);
  expect(loadSettingsFile).toThrow(/walhouse\.json cannot be read/);
});

test.each([
  ["a bad value", { batchSize: 0 }, /Walhouse "Shop": "batchSize" must be a whole number/],
  ["a missing CA", { tls: { postgresCa: "absent.pem" } }, /absent\.pem does not exist/],
  ["a CA file that is none", { tls: { clickhouseCa: "notes.txt" } }, /notes\.txt holds no PEM certificate/],
  ["a key given as a CA", { tls: { postgresCa: "-----BEGIN PRIVATE KEY-----" } }, /^"tls.postgresCa" holds no PEM/],
])("a deploy stops at %s", (_what, settings, message) => {
  expect(() => configure("Shop", settings)).toThrow(RunError);
  expect(() => configure("Shop", settings)).toThrow(message);
});

test("a CA too large for the environment of `sst shell` must be a file", () => {
  const link = (postgresCa) => settingsToLink("Shop", configure("Shop", { tls: { postgresCa } }).settings);
  expect(() => link(MANY_CAS)).toThrow("Give a large CA as a file's path");
  expect(JSON.parse(link(path.join(root, "many.pem"))).tls).toEqual({ postgresCa: "many.pem" });
});
