import { expect, test } from "vitest";
import { createPipe } from "../../packages/index.ts";
import { choosePipe } from "../../packages/settings/linked-pipe.ts";

const [shop, crm] = [{ walhouse: "Shop" }, { walhouse: "Crm" }];
const ONE = { SST_RESOURCE_Shop: JSON.stringify(shop), SST_RESOURCE_Uploads: '{"name":"uploads"}' };
const TWO = { ...ONE, SST_RESOURCE_Crm: JSON.stringify(crm) };

test("nothing counts as deployed without links, with damaged ones, or with only the app's own", () => {
  expect(choosePipe({})).toEqual({});
  expect(choosePipe({ SST_RESOURCE_Shop: "{", SST_RESOURCE_Crm: "null" })).toEqual({});
  expect(choosePipe({ SST_RESOURCE_PostgresUrl: '{"value":"postgres://app"}' })).toEqual({});
});

test("an only pipe needs no name, and WALHOUSE_PIPE chooses among several", () => {
  expect(choosePipe(ONE)).toEqual(shop);
  expect(choosePipe({ SST_RESOURCES_JSON: JSON.stringify({ Shop: shop }) })).toEqual(shop);
  expect(choosePipe({ ...TWO, WALHOUSE_PIPE: "Crm" })).toEqual(crm);
});

test.each([
  [TWO, "WALHOUSE_PIPE is not set, but it must be one of Crm, Shop"],
  [{ ...ONE, WALHOUSE_PIPE: "Crm" }, "WALHOUSE_PIPE is Crm, but it must be one of Shop"],
  [{ WALHOUSE_PIPE: "Crm" }, "run this under `sst shell`"],
])("no pipe is guessed at: %#", (env, message) => {
  expect(() => choosePipe(env)).toThrow(message);
});

test("a stage's stores serve only the pipe of its name, and not one with a folder of its own", async () => {
  const stores = { stateTable: "state", queueUrl: "http://127.0.0.1:1/queue", bucket: "bucket" };
  const env = { SST_RESOURCE_Shop: JSON.stringify({ ...shop, ...stores, settings: '{"name":"shop"}' }) };
  await using other = createPipe({ env, settings: { name: "crm" } });
  await expect(other.status()).rejects.toMatchObject({ code: "SETTINGS_INVALID" });
  await using local = createPipe({ env, stateDir: `${import.meta.dirname}/no-such-folder` });
  expect(local.settings.name).toBe("shop");
  await expect(local.status()).rejects.toThrow(/no state in .*no-such-folder/);
});
