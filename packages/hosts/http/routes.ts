// What each path answers. Everything only reads, and an answer is made once for each look at the pipe.

import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { remedyOf, toProblem } from "../../common/errors.ts";
import type { MetricName } from "../../common/metrics.ts";
import type { Services } from "../../engine/extensions.ts";
import { RANGES_MS, type Range, readCharts, SAMPLE_MS } from "../../tools/health/charts.ts";
import { type Monitor, Reading, type Snapshot } from "../../tools/health/monitor.ts";
import { inBrief } from "../../tools/health/rules.ts";
import { detailOf, overviewOf } from "./overview.ts";
import { METRICS_TYPE, renderMetrics } from "./prometheus.ts";

export interface Reply {
  status: number;
  type: string;
  body: string;
}

export const text = (status: number, line: string): Reply => ({
  status,
  type: "text/plain; charset=utf-8",
  body: `${line}\n`,
});

const json = (value: unknown, status = 200): Reply => ({
  status,
  type: "application/json; charset=utf-8",
  body: JSON.stringify(value),
});

const require = createRequire(import.meta.url);

const PAGE_FILES: Record<string, [file: string, type: string]> = {
  "/": ["index.html", "text/html"],
  "/app.js": ["app.js", "text/javascript"],
  "/app.css": ["app.css", "text/css"],
  "/icon.svg": ["icon.svg", "image/svg+xml"],
};

/** By name. The package has the page ready built. A checkout builds it now, since its source may be newer. */
async function loadPage(): Promise<Record<string, string>> {
  const root = dirname(require.resolve("walhouse/package.json"));
  const builder = await import(pathToFileURL(join(root, "packages/hosts/page/build.js")).href).catch(() => undefined);
  if (builder) return (await builder.buildPage()).files;
  const read = async ([file]: [string, string]) => [file, await readFile(join(root, "dist/page", file), "utf8")];
  return Object.fromEntries(await Promise.all(Object.values(PAGE_FILES).map(read)));
}

export interface Watched {
  services: Services;
  monitor: Monitor;
  /** Under `run`, the sum of each metric so far. */
  totals?: ReadonlyMap<MetricName, number>;
}

export type Router = (url: URL) => Promise<Reply>;

export function createRouter({ services, monitor, totals }: Watched): Router {
  const { version } = require("walhouse/package.json") as { version: string };
  const made = new WeakMap<Snapshot, Map<string, Promise<Reply>>>();
  let page: Promise<Record<string, string> | undefined> | undefined;

  const fromSnapshot: Record<string, (snapshot: Snapshot) => Reply | Promise<Reply>> = {
    "/healthz": ({ health }) => json({ ...health, failing: health.failing.map(inBrief) }, health.healthy ? 200 : 503),
    "/status.json": ({ status, problem }) =>
      problem ? json({ ...problem, remedy: remedyOf(problem.code) }, 503) : json(status),
    "/metrics": async (snapshot) => ({
      status: 200,
      type: METRICS_TYPE,
      body: await renderMetrics(snapshot, { pipe: services.settings.name, version }, totals),
    }),
    "/page/overview.json": (snapshot) => json(overviewOf(snapshot, { name: services.settings.name, version })),
  };

  const charts = new Map(
    (Object.keys(RANGES_MS) as Range[]).map((range) => {
      const read = (): Promise<Reply> =>
        readCharts(services, range).then(json, (error: unknown) => json(toProblem(error), 503));
      return [
        range as string,
        new Reading(
          read,
          () => SAMPLE_MS / 2,
          () => text(503, "The state does not answer."),
        ),
      ];
    }),
  );

  return async ({ pathname, searchParams }) => {
    const [pageFile, render] = [PAGE_FILES[pathname], fromSnapshot[pathname]];
    if (pageFile) {
      page ??= loadPage().catch(() => undefined);
      const body = (await page)?.[pageFile[0]];
      if (body === undefined) return text(503, "The page has not been built. In a checkout, run `npm ci`.");
      return { status: 200, type: `${pageFile[1]}; charset=utf-8`, body };
    }
    if (render) {
      const snapshot = await monitor.look();
      const replies = made.get(snapshot) ?? new Map<string, Promise<Reply>>();
      const reply = replies.get(pathname) ?? Promise.try(render, snapshot);
      made.set(snapshot, replies.set(pathname, reply));
      return reply;
    }
    if (pathname === "/page/table.json") return json(detailOf(await monitor.look(), searchParams.get("name") ?? ""));
    const chart = pathname === "/page/charts.json" ? charts.get(searchParams.get("range") ?? "") : undefined;
    return chart?.get() ?? text(404, "There is no such path. There are /, /healthz, /metrics and /status.json.");
  };
}
