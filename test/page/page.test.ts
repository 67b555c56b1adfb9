import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Journal } from "../../packages/state/journal.ts";
import { interceptCalls } from "../faults/support/outside-calls.ts";
import { begin } from "../support/expectations.ts";
import { withHashKey } from "../support/hashing.ts";
import { newPipe } from "../support/new-pipe.ts";
import { onEmbeddedStore, openPipe, postgres } from "../support/pipe.ts";
import { startTestStack } from "../support/stack.ts";
import { serve, startCommand } from "../support/watching.ts";
import { headlineOf, lookAt, openPage, textOf } from "./support.ts";

const QUICK = { syncInterval: 1 };
const TWO_TABLES = `CREATE TABLE orders (id int PRIMARY KEY, n int, shelf text); CREATE TABLE users (id int PRIMARY KEY, secret text, email text);
  INSERT INTO orders VALUES (1, 1); INSERT INTO users VALUES (1, 'hunter2')`;

const rowOf = (page, table) => page.locator(".tables tbody tr", { hasText: table });
const namesOn = (page) => expect.poll(() => page.locator(".tables tbody th").allTextContents());

test("a healthy pipe: its charts outlast a restart, and a table shows its columns and its migrations", async () => {
  const pipe = await newPipe({ ...QUICK, overrides: { "public.users": { exclude: ["secret"], hash: ["email"] } } });
  await begin(await withHashKey(pipe), TWO_TABLES);
  const journal = new Journal(pipe.host.services.stores.state);
  for (let ago = 1; ago < 1440; ago++) {
    const toMs = Date.now() - ago * 60_000;
    const wave = 2 + Math.sin(ago / 100);
    const sample = {
      fromMs: toMs - 60_000,
      toMs,
      lagSeconds: ago === 600 ? 42 : wave,
      slotBytes: 1e7 * wave,
      rows: 9e4 * wave,
    };
    await journal.addSample("run", sample, 10_000);
  }
  const { url } = await serve(pipe, "run");
  const page = await openPage(url);
  await headlineOf(page).toBe("Healthy");
  await textOf(rowOf(page, "public.orders")).toMatch(/Streaming\s+\d+ s ago/);
  await page.getByRole("button", { name: "24 h" }).click();
  await textOf(page.locator(".chart").first()).toContain("peak 42 s");
  await lookAt(page, "healthy");

  await pipe.postgres(
    "ALTER TABLE orders ADD fee numeric(6,2) DEFAULT 1.5, DROP shelf; ALTER TABLE orders ADD tag uuid DEFAULT gen_random_uuid()",
  );
  await page.keyboard.press("/");
  await page.keyboard.type("ORD");
  await namesOn(page).toEqual(["public.orders"]);
  const link = page.getByRole("link", { name: "public.orders" });
  for (let tabs = 0; tabs < 10 && !(await link.evaluate((it) => it.matches(":focus"))); tabs++)
    await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await textOf(page.locator(".columns")).toMatch(
    /shelf\s+Dropped.*fee\s+numeric\(6,2\)\s+Nullable\(Decimal\(6, 2\)\)/s,
  );
  await textOf(page.locator(".events")).toMatch(/Copy: .*column tag.*Copy: first copy/s);
  await lookAt(page, "table");
  await page.goBack();
  await namesOn(page).toEqual(["public.orders"]);

  const shared = await openPage(`${url}#table=public.users`);
  await textOf(shared.locator(".columns")).toMatch(
    /secret\s+Withheld\s+text\s+–\s+email\s+Hashed\s+text\s+Nullable\(String\)/,
  );
  expect(await shared.content()).not.toContain("hunter2");
  await shared.getByRole("button", { name: "Dark theme" }).click();
  await shared.reload();
  await expect.poll(() => shared.locator("html").getAttribute("data-theme")).toBe("dark");
});

test("a table shows the stretch that its history has missed, and the page the gap that caused it", async () => {
  const pipe = await newPipe({ overrides: { "public.orders": { history: true } } });
  await begin(pipe, TWO_TABLES);
  await pipe.postgres(`UPDATE orders SET n = 2; SELECT pg_drop_replication_slot('${pipe.slot}')`);
  await pipe.sync();
  const page = await openPage(`${(await serve(pipe, "ui")).url}#table=public.orders`);
  await headlineOf(page).toBe("Changes were missed");
  await textOf(page.locator(".command code")).toBe("walhouse verify");
  await textOf(page.locator(".remark")).toMatch(
    /Its history begins at .*Its history may have missed changes from .*slot/s,
  );
  await lookAt(page, "history");
});

test("a first copy shows its progress, and then streams", async () => {
  const pipe = await newPipe({ ...QUICK, copyConnections: 1 }, { chunkBytes: 64 * 1024 });
  await pipe.postgres(`${TWO_TABLES}; CREATE TABLE visits AS SELECT n AS id, md5(n::text) FROM generate_series(1, 40000) n;
    ALTER TABLE visits ADD PRIMARY KEY (id)`);
  await pipe.api.setup();
  const goOn = Promise.withResolvers();
  let chunks = 0;
  interceptCalls(async ({ text }, proceed) => {
    if (text.includes("WHERE ctid ") && text.includes("visits") && ++chunks > 15) await goOn.promise;
    return proceed();
  });
  const syncing = pipe.sync();
  const page = await openPage((await serve(pipe, "ui")).url);
  try {
    await textOf(rowOf(page, "public.visits")).toMatch(/Copying\s+never.*[1-9]\d% · [\d,]+ rows/s);
    await headlineOf(page).toMatch(/^Healthy, and copying \d table/);
    await lookAt(page, "copying");
  } finally {
    goOn.resolve();
    await syncing;
  }
  await headlineOf(page).toBe("Healthy");
});

test("a paused table is named with its remedy and its command, and clears by itself", async () => {
  const pipe = await newPipe(QUICK);
  await begin(pipe, TWO_TABLES);
  const page = await openPage((await serve(pipe, "run")).url, { permissions: ["clipboard-read", "clipboard-write"] });
  await pipe.clickhouse("ALTER TABLE orders__versions ADD CONSTRAINT small CHECK n < 10");
  await pipe.postgres("INSERT INTO orders VALUES (2, 99)");
  await headlineOf(page).toBe("A table is paused");
  await textOf(page.locator(".problem")).toMatch(/public\.orders.*CLICKHOUSE_REJECTED.*Mend what ClickHouse names/s);
  await lookAt(page, "paused");
  await page.getByRole("button", { name: "Copy", exact: true }).click();
  expect(await page.evaluate("navigator.clipboard.readText()")).toBe("walhouse sync");
  await page.getByRole("button", { name: "Need attention" }).click();
  await namesOn(page).toEqual(["public.orders"]);
  await pipe.clickhouse("ALTER TABLE orders__versions DROP CONSTRAINT small");
  await headlineOf(page).toBe("Healthy");
  await namesOn(page).toEqual([]);
});

test("when `run` dies, its own page says that contact is lost, and that of `ui` that it is not running", async () => {
  const pipe = await newPipe(QUICK);
  await begin(pipe, TWO_TABLES);
  const run = startCommand(pipe.env, ["run", "--listen", "0"]);
  const own = await openPage(await run.url);
  const other = await openPage(await startCommand(pipe.env, ["ui", "--listen", "0"]).url);
  for (const page of [own, other]) await headlineOf(page).toBe("Healthy");
  await run.stop("SIGKILL");
  await headlineOf(own).toBe("Lost contact");
  await expect.poll(() => own.title()).toContain("Lost contact");
  await lookAt(own, "lost-contact");
  await headlineOf(other).toBe("Not running");
  await textOf(other.locator(".command code")).toBe("walhouse run");
  await lookAt(other, "not-running");

  startCommand(pipe.env, ["run", "--listen", new URL(own.url()).port]);
  for (const page of [own, other]) await headlineOf(page).toBe("Healthy");
});

test("a database that is down is named, though the pipe is idle", async () => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  const stack = await startTestStack({ dir });
  const pipe = await openPipe(onEmbeddedStore(stack.env), QUICK);
  onTestFinished(async () => {
    await pipe.close().finally(() => stack.stop());
    fs.rmSync(dir, { recursive: true });
  });
  await begin(pipe, TWO_TABLES);
  const page = await openPage((await serve(pipe, "run")).url);
  await headlineOf(page).toBe("Healthy");
  await stack.clickhouse.kill();
  try {
    await headlineOf(page).toMatch(/^A database is out of reach/);
    await textOf(page.locator(".problem")).toContain("CLICKHOUSE_UNAVAILABLE");
    await lookAt(page, "unreachable");
  } finally {
    await stack.clickhouse.start();
  }
  await headlineOf(page).toBe("Healthy");
});

test("an empty pipe says so, before its setup and after, and a browser can log in with the token", async () => {
  const pipe = await newPipe(QUICK);
  const { url } = await serve(pipe, "ui", { listenToken: "open: sesame" });
  const page = await openPage(url, { httpCredentials: { username: "anyone", password: "open: sesame" } });
  await textOf(page.locator(".command code")).toBe("walhouse setup");
  await lookAt(page, "not-set-up");
  await pipe.setup();
  await headlineOf(page).toBe("Healthy");
  await textOf(page.locator(".empty h2")).toBe("No tables yet");
  await lookAt(page, "empty");
});

test("names and messages that are full of HTML stay text", async () => {
  const [table, column, view] = [
    "<img src=x onerror=alert(1)>&amp;#?=",
    "</th><script>alert(2)</script>",
    "<b onclick=alert(3)>",
  ];
  const pipe = await newPipe(QUICK);
  await begin(pipe, `CREATE TABLE "${table}" (id int PRIMARY KEY, "${column}" int)`);
  const { target } = await pipe.table(`public.${table}`);
  await pipe.clickhouse(`CREATE VIEW "${view}" AS SELECT "${column}" FROM "${target}"`);
  await pipe.clickhouse(`ALTER TABLE "${target}__versions" ADD CONSTRAINT "<svg onload=alert(4)>" CHECK id < 0`);
  await pipe.postgres(`ALTER TABLE "${table}" RENAME "${column}" TO "<i>${column}"; INSERT INTO "${table}" VALUES (1);
    CREATE UNLOGGED TABLE "<iframe src=/>\n\u202e" (id int PRIMARY KEY)`);
  const page = await openPage((await serve(pipe, "run")).url);
  await textOf(page.locator(".problem h2")).toBe("A table is paused\nA table is left out\nA view is broken");
  await textOf(page.locator("main")).toContain(`View ${view}`);
  await namesOn(page).toEqual([`public.${table}`, "public.<iframe src=/>\\n\\u202e"]);
  const injected = page.locator("main :is(img, script, svg, iframe, b, i)");
  expect(await injected.count()).toBe(0);
  await lookAt(page, "html");
  await rowOf(page, table).getByRole("link").click();
  await textOf(page.locator(".columns")).toContain(`<i>${column}`);
  await page.getByText("What ran in ClickHouse").first().click();
  expect(await injected.count()).toBe(0);
  await lookAt(page, "html-table");
});

test("of 5,000 tables, all are searched and sorted, and one page is drawn", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  const { url } = await serve(pipe, "ui");
  const overview = await (await fetch(`${url}page/overview.json`)).json();
  const tables = Array.from({ length: 5000 }, (_, n) => ({
    ...overview.tables[0],
    table: `tenant_${n}.orders`,
    needsAttention: n === 4321,
  }));
  const page = await openPage(url);
  await page.route("**/overview.json", (route) => route.fulfill({ json: { ...overview, tables } }));
  await textOf(page.locator(".pages span")).toBe("1–50 of 5,000");
  expect(await page.locator(".tables tbody tr").count()).toBe(50);
  await textOf(page.locator(".tables tbody th").first()).toBe("tenant_4321.orders");
  for (const first of ["tenant_0.orders", "tenant_4999.orders"]) {
    await page.getByRole("button", { name: /^Table/ }).click();
    await textOf(page.locator(".tables tbody th").first()).toBe(first);
  }
  await page.getByRole("button", { name: "Next" }).click();
  await textOf(page.locator(".tables tbody th").first()).toBe("tenant_4949.orders");
  await page.getByRole("searchbox").fill("t_1234.");
  await namesOn(page).toEqual(["tenant_1234.orders"]);
  await page.reload();
  await namesOn(page).toEqual(["tenant_1234.orders"]);
});

test("`dev` serves the page of a live demo, and leaves the user's own database alone", async () => {
  const dir = path.join(fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-")), "stack");
  onTestFinished(() => fs.rmSync(path.dirname(dir), { recursive: true }));
  const dev = startCommand({}, ["dev", "--dir", dir, "--listen", "0"]);
  const page = await openPage(await dev.url);
  await textOf(page.locator(".verdict")).toMatch(/^✓\s+Healthy\s.*5 tables: 5 streaming/s);
  await textOf(page.locator(".chart strong").last()).toMatch(/^[1-9]/);
  expect(fs.readFileSync(path.join(dir, ".gitignore"), "utf8")).toBe("*\n");
  const [, own] = /WALHOUSE_POSTGRES_URL=(.*)/.exec(fs.readFileSync(path.join(dir, "env"), "utf8"));
  expect(await postgres(own, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")).toEqual([]);
  expect(await dev.stop()).toBe(0);
  expect(dev.lines.filter(({ level }) => level !== "info")).toEqual([]);
});
