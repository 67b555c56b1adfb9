import { execFileSync } from "node:child_process";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { shellWord } from "../../packages/common/printable.ts";
import { logLine } from "../../packages/hosts/cli/log.ts";
import { admit, parseAccess } from "../../packages/hosts/http/access.ts";
import { Journal } from "../../packages/state/journal.ts";
import { nextAlerts } from "../../packages/tools/health/alerts.ts";
import { chartsOf } from "../../packages/tools/health/charts.ts";
import { Reading } from "../../packages/tools/health/monitor.ts";
import { limitsOf, RULES } from "../../packages/tools/health/rules.ts";
import { parseAlertUrl, withAlert } from "../../packages/tools/health/webhook.ts";

const NOW = Date.UTC(2026, 0, 1);

test.each([
  ["nothing has ever polled", null, null, true],
  ["a run that is in a long poll", 600, 2, false],
  ["a run that has died", 21, 20, true],
  ["a sync just after a run has died", 12, 20, false],
  ["cron or Lambda, between two polls", 600, null, false],
  ["cron, long after a run", 600, 9000, false],
  ["cron that has stopped", 1000, null, true],
])("not running: %s", (_, polled, beat, fails) => {
  const ago = (seconds) => seconds && new Date(NOW - seconds * 1000).toISOString();
  const causes = RULES["silent-poller"].causes({ polledAt: ago(polled), heartbeatAt: ago(beat) }, limitsOf(60), NOW);
  expect(causes.length > 0).toBe(fails);
});

describe("alerts", () => {
  const lag = { rule: "lag", title: "Behind", causes: [] };
  const HEALTH = {
    fails: { failing: [lag], unchecked: [] },
    passes: { failing: [], unchecked: [] },
    unknown: { failing: [], unchecked: ["lag"] },
  };

  /** What is sent, with a look each second, over stretches of `[kind, seconds]`. */
  function sentOver(stretches) {
    let states = {};
    const seconds = stretches.flatMap(([kind, length]) => Array(length).fill(HEALTH[kind]));
    return seconds.flatMap((health, second) => {
      const next = nextAlerts("p", states, health, NOW + second * 1000);
      states = next.states;
      return next.alerts.map(({ state }) => state);
    });
  }
  const toggling = (times, fails, passes) =>
    Array.from({ length: 2 * times }, (_, n) => (n % 2 ? ["passes", passes] : ["fails", fails]));

  test.each([
    ["blips", toggling(50, 3, 3), []],
    ["one long failure", toggling(1, 3600, 60), ["failing", "cleared"]],
    ["short recoveries", toggling(50, 20, 5), ["failing"]],
    ["an hour of flapping", toggling(60, 30, 30), ["failing", "cleared", "failing"]],
    ["flapping that ends", [...toggling(9, 30, 30), ["passes", 60]], ["failing", "cleared", "failing", "cleared"]],
    [
      "a rule that can no longer be checked",
      [
        ["fails", 30],
        ["unknown", 600],
      ],
      ["failing"],
    ],
  ])("%s", (_, stretches, sent) => expect(sentOver(stretches)).toEqual(sent));

  test("few wait for a URL that is down, and they still alternate and end with the truth", () => {
    const alerts = Array.from({ length: 101 }, (_, n) => ({ rule: "lag", state: n % 2 ? "cleared" : "failing", n }));
    expect(alerts.reduce(withAlert, [{ rule: "gap", n: -1 }]).map(({ n }) => n)).toEqual([-1, 98, 99, 100]);
  });

  test("a bad URL is refused without being shown", () => {
    for (const url of ["hooks.example/secret", "ftp://hooks.example/secret"])
      expect(() => parseAlertUrl(url)).toThrow(/^WALHOUSE_ALERT_URL is not an http or https URL$/);
  });
});

describe("charts", () => {
  test("three days of samples take the room of one, and a damaged hour costs only itself", async () => {
    const items = new Map();
    const journal = new Journal({
      getItems: async (ids) => new Map(ids.filter((id) => items.has(id)).map((id) => [id, items.get(id)])),
      putItems: async (more) => more.forEach((bytes, id) => items.set(id, bytes)),
    });
    for (let toMs = NOW - 72 * 3_600_000; toMs < NOW; toMs += 300_000)
      await journal.addSample("run", { fromMs: toMs - 1, toMs, rows: 1 }, 600_000);
    const day = () => journal.samples(NOW - 86_400_000, NOW);
    expect([items.size, (await day()).length, (await day())[0].rows]).toEqual([25, 144, 2]);
    items.set(`samples#run#${(NOW / 3_600_000 - 1) % 25}`, Buffer.from("junk"));
    expect(await day()).toHaveLength(138);
  });

  test("a spike is kept, rows become a rate, and an outage stays empty", () => {
    const samples = Array.from({ length: 8640 }, (_, n) => NOW - n * 10_000)
      .filter((toMs) => toMs > NOW - 3_600_000 || toMs <= NOW - 7_200_000)
      .map((toMs, n) => ({ fromMs: toMs - 10_000, toMs, lagSeconds: n === 5000 ? 99 : 1, slotBytes: 5, rows: 70 }));
    const { seconds, lagSeconds, rowsPerSecond } = chartsOf(samples, 86_400_000, NOW);
    expect([seconds.length, Math.max(...lagSeconds), rowsPerSecond.at(-1)]).toEqual([360, 99, 7]);
    expect([lagSeconds.at(-22), rowsPerSecond.at(-22)]).toEqual([null, null]);
  });
});

test("a reading that hangs is begun once, keeps nobody waiting for long, and does not pass for an answer", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const read = vi
    .fn()
    .mockResolvedValueOnce("well")
    .mockReturnValue(new Promise(() => {}));
  const reading = new Reading(
    read,
    () => 1000,
    () => "no answer",
  );
  async function after(ms) {
    await vi.advanceTimersByTimeAsync(ms);
    return (await Promise.all([reading.get(), vi.advanceTimersByTimeAsync(2000)]))[0];
  }
  expect([await after(0), await after(5000), await after(30_000)]).toEqual(["well", "well", "no answer"]);
  expect(read).toHaveBeenCalledTimes(2);
});

test.each([
  ["9477", undefined, { host: "localhost:9477" }, "admitted"],
  ["[::1]:9477", undefined, { host: "[::1]:9477" }, "admitted"],
  ["9477", undefined, { host: "127.0.0.1.shop.example" }, "foreign-host"],
  ["9477", undefined, {}, "foreign-host"],
  ["9477", "t", { host: "shop.example" }, "wrong-token"],
  ["9477", "t", { host: "shop.example", authorization: "Bearer t" }, "admitted"],
  ["0.0.0.0:9477", "t", { host: "localhost" }, "anonymous"],
  ["0.0.0.0:9477", "t", { authorization: "Bearer " }, "wrong-token"],
  ["0.0.0.0:9477", "t:u", { authorization: `Basic ${btoa("me:t:u")}` }, "admitted"],
])("listening on %s with token %s, %j is %s", (listen, token, headers, verdict) => {
  expect(admit(parseAccess(listen, token), headers)).toBe(verdict);
});

test.each(["", "65536", "-1", "host", ":1", "0:9477", "[::]:9477"])(
  "listening on %j with no token is refused",
  (listen) => {
    expect(() => parseAccess(listen, "")).toThrow(/Cannot listen|TOKEN/);
  },
);

test("a line of the log is one line, with its time and its level", () => {
  const line = (isTTY) =>
    logLine(Object.assign(Object.create(process.stdout), { isTTY, getColorDepth: () => 1 }), "warn", "a\nb\u009b", {
      table: "t",
    });
  expect(line(true)).toMatch(/^\d{4}-\S+Z warn {2}t: a\\nb\\u009b$/);
  expect(JSON.parse(line(false))).toEqual({
    time: expect.any(String),
    level: "warn",
    message: "a\nb\u009b",
    table: "t",
  });
});

test.each(["public.t", "a b'c", "$(date) `date`", "a\nb'\\"])(
  "the shell reads %j back from a printed command",
  (name) => {
    expect(execFileSync("bash", ["-c", `printf %s ${shellWord(name)}`], { encoding: "utf8" })).toBe(name);
  },
);
