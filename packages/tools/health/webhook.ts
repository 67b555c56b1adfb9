// Posts alerts to WALHOUSE_ALERT_URL. It runs beside the stream, which never waits for it.

import { setTimeout as sleep } from "node:timers/promises";
import { WalhouseError } from "../../common/errors.ts";
import type { Services } from "../../engine/extensions.ts";
import { credentialsOf } from "../../settings/urls.ts";
import { Journal } from "../../state/journal.ts";
import { type Alert, type AlertStates, nextAlerts } from "./alerts.ts";
import type { Monitor } from "./monitor.ts";

const LOOK_MS = 1000;
const ANSWER_MS = 10_000;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 60_000;

/** Of each rule, at most this many alerts wait for a URL that fails. Earlier ones go in pairs, so that the rest alternate. */
const MOST_WAITING = 3;

/** The path, the query and the credentials of a webhook are its secret. No message may hold them. */
export function parseAlertUrl(raw: string): URL {
  const url = URL.parse(raw);
  if (!url || !["http:", "https:"].includes(url.protocol))
    throw new WalhouseError("ENVIRONMENT_INVALID", "WALHOUSE_ALERT_URL is not an http or https URL");
  return url;
}

/** Returns why it failed, if it did. A redirect is not followed, since it would turn the POST into a GET. */
async function post(url: URL, alert: Alert, signal: AbortSignal): Promise<string | undefined> {
  try {
    const { user, password } = credentialsOf(url);
    const login = Buffer.from(`${user}:${password}`).toString("base64");
    const answer = await fetch(url.origin + url.pathname + url.search, {
      method: "POST",
      headers: { "content-type": "application/json", ...((user || password) && { authorization: `Basic ${login}` }) },
      body: JSON.stringify(alert),
      redirect: "manual",
      signal: AbortSignal.any([signal, AbortSignal.timeout(ANSWER_MS)]),
    });
    await answer.body?.cancel();
    return answer.ok ? undefined : `it answered ${answer.status}`;
  } catch (error) {
    const { name, cause } = error as { name: string; cause?: { code?: string } };
    return name === "TimeoutError" ? `no answer in ${ANSWER_MS / 1000} s` : (cause?.code ?? "it cannot be reached");
  }
}

export function withAlert(waiting: Alert[], alert: Alert): Alert[] {
  const ofRule = waiting.filter(({ rule }) => rule === alert.rule);
  const dropped = ofRule.length >= MOST_WAITING ? ofRule.slice(0, 2) : [];
  return [...waiting.filter((each) => !dropped.includes(each)), alert];
}

/**
 * Until the signal. What the URL has been told is kept in the state under `sender`, so that a restart neither repeats
 * an alert nor leaves one standing.
 */
export async function sendAlerts(
  services: Services,
  monitor: Monitor,
  { url, sender, signal }: { url: URL; sender: "run" | "ui"; signal: AbortSignal },
): Promise<void> {
  const { settings, stores, telemetry } = services;
  const journal = new Journal(stores.state);
  const told = new Set(await journal.read("alerts", sender).catch(() => []));
  let states: AlertStates = Object.fromEntries([...told].map((rule) => [rule, { isAnnounced: true }]));
  let waiting: Alert[] = [];
  let retry: { atMs: number; waitMs: number; reason: string } | undefined;

  async function deliver(): Promise<void> {
    for (const alert of waiting) {
      const reason = await post(url, alert, signal);
      if (signal.aborted) return;
      if (reason) {
        if (reason !== retry?.reason)
          telemetry.log("warn", `An alert could not be posted to ${url.origin}: ${reason}. It is tried again.`);
        const waitMs = retry ? Math.min(2 * retry.waitMs, LONGEST_RETRY_MS) : FIRST_RETRY_MS;
        retry = { atMs: Date.now() + waitMs, waitMs, reason };
        return;
      }
      [waiting, retry] = [waiting.slice(1), undefined];
      told[alert.state === "failing" ? "add" : "delete"](alert.rule);
      await journal.write("alerts", [...told], sender);
    }
  }

  while (!signal.aborted) {
    const { health } = await monitor.look({ letsIdle: true });
    if (signal.aborted) return;
    const next = nextAlerts(settings.name, states, health, Date.now());
    states = next.states;
    waiting = next.alerts.reduce(withAlert, waiting);
    if (Date.now() >= (retry?.atMs ?? 0)) await deliver();
    await sleep(LOOK_MS, null, { signal }).catch(() => {});
  }
}
