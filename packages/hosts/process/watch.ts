// What `run` and `ui` offer those who watch a pipe: the HTTP server, and the webhook.

import { Monitor } from "../../tools/health/monitor.ts";
import { parseAlertUrl, sendAlerts } from "../../tools/health/webhook.ts";
import { checkStatusOptions, type StatusOptions } from "../../tools/status/status.ts";
import { parseAccess } from "../http/access.ts";
import type { Host } from "./host.ts";

/** What `ui` and `dev` listen on unless they are told otherwise. */
export const DEFAULT_PORT = 9477;

export interface WatchOptions extends StatusOptions {
  /** `[HOST:]PORT` for the page, /metrics, /healthz and /status.json. Port 0 takes any that is free. */
  listen?: string | number;
  /** Gets the page's address, once it is served. */
  onListening?: (url: string) => void;
  /** These take the place of WALHOUSE_LISTEN_TOKEN and WALHOUSE_ALERT_URL. */
  listenToken?: string;
  alertUrl?: string;
}

/** It refuses bad options and a port in use before anything has started. It lasts until it is disposed of. */
export async function watch(host: Host, command: "run" | "ui", options: WatchOptions): Promise<Disposable> {
  const { services } = host;
  const { listenToken = services.env.WALHOUSE_LISTEN_TOKEN, alertUrl = services.env.WALHOUSE_ALERT_URL } = options;
  checkStatusOptions(options);
  const access = options.listen === undefined ? undefined : parseAccess(options.listen, listenToken);
  const url = alertUrl ? parseAlertUrl(alertUrl) : undefined;
  // `run` keeps its own settings current. `ui` must look for those that another command has stored.
  const monitor = new Monitor(services, options, command === "ui" ? () => host.open("read") : undefined);

  using started = new DisposableStack();
  if (access) {
    const { listen } = await import("../http/server.ts");
    const totals = command === "run" ? host.totals : undefined;
    const server = started.use(await listen(access, { services, monitor, totals }));
    options.onListening?.(server.url);
  }
  if (url) {
    const { signal } = started.adopt(new AbortController(), (stop) => stop.abort());
    void sendAlerts(services, monitor, { url, sender: command, signal });
  }
  return started.move();
}
