// What the page shows comes from two places: its own address, and the server.

import { useEffect, useState } from "preact/hooks";

/** All that the viewer has chosen is in the address, so that a link shows another person the same. */
export type Route = Partial<Record<"table" | "search" | "sort" | "only" | "range", string>>;

const readRoute = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (route: Route): string =>
  `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value)).toString()}`;

/** A change made through the function adds no step to the browser's history. A link does. */
export function useRoute(): [Route, (changes: Route) => void] {
  const [route, setRoute] = useState(readRoute);
  useEffect(() => {
    const follow = (): void => setRoute(readRoute());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  function change(changes: Route): void {
    history.replaceState(null, "", linkTo({ ...readRoute(), ...changes }));
    setRoute(readRoute());
  }
  return [route, change];
}

export interface Polled<Value> {
  /** The last answer, and when it came. */
  value?: Value;
  atMs?: number;
  /** Why the last request got none. */
  failure?: string;
}

const ANSWER_MS = 8000;

async function ask<Value>(path: string, signal: AbortSignal): Promise<Polled<Value>> {
  // The page's own address may hold a login, which `fetch` refuses.
  const url = new URL(path, location.origin + location.pathname);
  try {
    const answer = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(ANSWER_MS)]) });
    if (answer.status === 401) return { failure: "The server no longer takes this token. Reload to enter another." };
    if (!answer.ok) return { failure: `The server answered with status ${answer.status}.` };
    return { value: (await answer.json()) as Value, atMs: Date.now(), failure: undefined };
  } catch {
    return { failure: "The server does not answer. The pipe may have stopped with it: run `walhouse status --check`." };
  }
}

/** Asks again and again, one request at a time. */
export function usePolled<Value>(path: string, everyMs: number): Polled<Value> {
  const [last, setLast] = useState<Polled<Value> & { path: string }>({ path });
  useEffect(() => {
    const stop = new AbortController();
    let timer: number | undefined;
    async function poll(): Promise<void> {
      const answer = await ask<Value>(path, stop.signal);
      if (stop.signal.aborted) return;
      setLast((before) => ({ ...(before.path === path && before), ...answer, path }));
      timer = window.setTimeout(() => void poll(), everyMs);
    }
    void poll();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path, everyMs]);
  return last.path === path ? last : {};
}

/** It follows the system until the viewer chooses. */
export function useTheme(): [theme: string, toggle: () => void] {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const [isSystemDark, setSystemDark] = useState(system.matches);
  const [chosen, choose] = useState(() => localStorage.getItem("theme"));
  useEffect(() => system.addEventListener("change", ({ matches }) => setSystemDark(matches)), []);
  const theme = chosen ?? (isSystemDark ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  function toggle(): void {
    const other = theme === "dark" ? "light" : "dark";
    localStorage.setItem("theme", other);
    choose(other);
  }
  return [theme, toggle];
}
