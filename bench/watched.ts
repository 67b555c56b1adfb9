// What it costs to watch a pipe. These need Chromium.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { provision } from "../packages/tools/setup.ts";
import { launchChromium } from "../test/page/chromium.ts";
import { CLI } from "../test/support/cli.ts";
import { listed, medians, seconds } from "./measure.ts";
import { addSales, checkEqual, forEach, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const ROWS = Number(process.env.WALHOUSE_BENCH_ROWS ?? 2_000_000);
const TABLES = Number(process.env.WALHOUSE_BENCH_TABLES ?? 5000);

/** A command that lasts until it is disposed of. */
function start(pipe, ...args) {
  const child = spawn(process.execPath, [CLI, ...args], {
    env: { ...process.env, ...pipe.env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [listening, closed] = [Promise.withResolvers(), once(child, "close")];
  createInterface({ input: child.stdout }).on(
    "line",
    (line) => JSON.parse(line).url && listening.resolve(JSON.parse(line).url),
  );
  return { url: listening.promise, [Symbol.asyncDispose]: () => (child.kill(), closed) };
}

/** `ui` serves the page first, so that it is open when `run` takes the port. */
async function loadPage(pipe, page) {
  await using ui = start(pipe, "ui", "--listen", "0");
  await page.goto(await ui.url);
  await page.locator(".tables").waitFor();
  return new URL(await ui.url);
}

async function catchUp(pipe, page, added) {
  await addSales(pipe, added, ROWS);
  const url = page && (await loadPage(pipe, page));
  let answers = 0;
  const scrape = () =>
    fetch(`${url}metrics`).then(
      (answer) => answer.text().then(() => answers++),
      () => {},
    );
  using _scraper = setInterval(() => url && void scrape(), 1000);
  const startMs = Date.now();
  await using _run = start(pipe, "run", ...(url ? ["--listen", url.port] : []));
  const time = await seconds(async () => {
    while ((await pipe.host.services.state.sync.head()).timeMs < startMs) await sleep(100);
  });
  if (page && (answers === 0 || (await page.locator("h1").textContent()) === "Lost contact"))
    throw new Error("The catch-up was not watched. It may have been too short.");
  return time;
}

async function watchedCatchUp(pipe) {
  await pipe.postgres(SALES);
  await pipe.setup();
  await using browser = await launchChromium();
  let round = 0;
  const { ratio, ...times } = await medians(async () => {
    const found = {};
    for (const kind of round % 4 ? ["watched", "alone"] : ["alone", "watched"]) {
      await using page = kind === "watched" ? await browser.newPage() : undefined;
      found[kind] = await catchUp(pipe, page, round++ * ROWS);
      await checkEqual(pipe, SALES_TOTALS);
      // So that no run merges the parts of those before it.
      await pipe.postgres("TRUNCATE sales");
      await pipe.sync();
    }
    return { ...found, ratio: found.watched / found.alone };
  });
  console.log(
    `Catch-up on ${ROWS.toLocaleString("en")} inserts: ${listed(times, 2, "s")}; median ratio ${ratio.toFixed(3)}`,
  );
}

/** The pipe is paused, so the tables are in the state without having been copied. */
async function manyTables(pipe) {
  await pipe.postgres(forEach(TABLES, "CREATE TABLE t%1$s (id int PRIMARY KEY, name text, made timestamptz)"));
  await provision(pipe.host);
  await pipe.api.pause();
  await pipe.host.call("poller", { trigger: "request" });
  await using ui = start(pipe, "ui", "--listen", "0");
  await using browser = await launchChromium();
  const [url, page] = [await ui.url, await browser.newPage()];
  const first = page.locator(".tables tbody th").first();
  const until = (name, act) => seconds(() => act().then(() => first.getByText(name, { exact: true }).waitFor()));
  const times = await medians(async () => {
    await page.goto("about:blank");
    return {
      load: await until("public.t1", () => page.goto(`${url}#sort=name`)),
      sort: await until(`public.t${TABLES}`, () => page.getByRole("button", { name: /^Table/ }).click()),
      search: await until(`public.t${TABLES - 1}`, () => page.getByRole("searchbox").fill(`t${TABLES - 1}`)),
      scrape: await seconds(async () => (await fetch(`${url}metrics`)).text()),
    };
  });
  console.log(`The page with ${TABLES.toLocaleString("en")} tables: ${listed(times, 2, "s")}`);
}

export const watched = () => onNewStack({ syncInterval: 1, audit: 0 }, watchedCatchUp);
export const manyWatched = () => onNewStack({}, manyTables);
