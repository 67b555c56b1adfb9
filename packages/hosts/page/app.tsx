// The status page. It answers three questions, in this order: is it healthy, what do I do, and how far behind is it?

import { type JSX, render } from "preact";
import { useEffect } from "preact/hooks";
import { count, counted, duration } from "../../common/units.ts";
import type { Overview, TableRow } from "../http/overview.ts";
import { Charts } from "./charts.tsx";
import { type Polled, usePolled, useRoute, useTheme } from "./hooks.ts";
import { Problem, Prose, STATES, type Tone } from "./parts.tsx";
import { Table } from "./table.tsx";
import { Tables } from "./tables.tsx";

const POLL_MS = 2000;

interface Verdict {
  tone: Tone;
  mark: string;
  headline: string;
  detail: string;
}

/** While it is, the tables' last known states say little. */
const isHalted = ({ failing }: Overview): boolean =>
  failing.some(({ rule }) => rule === "silent-poller" || rule === "unreachable");

function howTablesAre(tables: TableRow[]): string {
  const groups = Map.groupBy(tables, ({ state }) => state);
  const parts = Object.entries(STATES).flatMap(([state, [label]]) => {
    const size = groups.get(state as TableRow["state"])?.length;
    return size ? `${count(size)} ${label.toLowerCase()}` : [];
  });
  return tables.length > 0 ? `${counted(tables.length, "table")}: ${parts.join(", ")}.` : "It has no tables.";
}

function verdictOf({ value, failure, atMs }: Polled<Overview>): Verdict {
  if (failure) {
    const since = atMs ? ` What follows is from ${new Date(atMs).toLocaleTimeString()}.` : "";
    return { tone: "warn", mark: "?", headline: "Lost contact", detail: failure + since };
  }
  if (!value) return { tone: "quiet", mark: "…", headline: "Connecting", detail: "" };
  const { failing, lagSeconds, tables } = value;
  const lag = lagSeconds === null ? "Nothing has been applied yet." : `ClickHouse is ${duration(lagSeconds)} behind.`;
  const detail = tables ? `${lag} ${isHalted(value) ? "" : howTablesAre(tables)}` : "Nothing is known of its tables.";
  if (failing[0]) {
    const others = failing.length > 1 ? `, and ${counted(failing.length - 1, "more problem")}` : "";
    return { tone: "bad", mark: "!", headline: failing[0].title + others, detail };
  }
  const copying = tables?.filter(({ state }) => state === "copying").length ?? 0;
  if (copying > 0)
    return { tone: "busy", mark: "↓", headline: `Healthy, and copying ${counted(copying, "table")}`, detail };
  return { tone: "good", mark: "✓", headline: "Healthy", detail };
}

function focusSearch(event: KeyboardEvent): void {
  const search = document.querySelector<HTMLInputElement>("input[type=search]");
  if (event.key !== "/" || !search || document.activeElement === search) return;
  event.preventDefault();
  search.focus();
}

function App(): JSX.Element {
  const polled = usePolled<Overview>("page/overview.json", POLL_MS);
  const [route, changeRoute] = useRoute();
  const [theme, toggleTheme] = useTheme();
  const { value: overview, failure } = polled;
  const { tone, mark, headline, detail } = verdictOf(polled);
  useEffect(() => {
    document.title = [`${mark} ${headline}`, overview?.name, "walhouse"].filter(Boolean).join(" · ");
  }, [mark, headline, overview?.name]);

  return (
    <>
      <header class="top">
        <a class="brand" href="#">
          <img src="icon.svg" alt="" width={24} height={24} />
          walhouse
        </a>
        <span class="pipe name">{overview?.name}</span>
        <button type="button" onClick={toggleTheme}>
          {theme === "dark" ? "Light" : "Dark"} theme
        </button>
      </header>
      <main>
        <section class={`verdict ${tone}`}>
          <span class="mark" aria-hidden="true">
            {mark}
          </span>
          <div>
            <h1 aria-live="polite">{headline}</h1>
            <p>
              <Prose text={detail} />
            </p>
          </div>
        </section>
        {overview && (
          <div class={`views ${failure ? "outdated" : isHalted(overview) ? "halted" : ""}`}>
            {overview.failing
              // A table's view has its own problems, and those of the whole pipe.
              .filter(({ causes }) => !route.table || causes.every(({ table }) => table === null))
              .map((failing) => (
                <Problem key={failing.rule} {...failing} />
              ))}
            {route.table ? (
              <Table name={route.table} route={route} nowMs={overview.atMs} />
            ) : (
              <>
                <Charts
                  overview={overview}
                  range={route.range}
                  onRange={(range) => changeRoute({ range })}
                  theme={theme}
                />
                {overview.tables && (
                  <Tables rows={overview.tables} nowMs={overview.atMs} route={route} onRoute={changeRoute} />
                )}
              </>
            )}
          </div>
        )}
      </main>
      <footer class="muted">
        <span>walhouse {overview?.version}</span>
        <a href="status.json">status.json</a>
        <a href="metrics">metrics</a>
        <a href="healthz">healthz</a>
      </footer>
    </>
  );
}

addEventListener("keydown", focusSearch);
render(<App />, document.body);
