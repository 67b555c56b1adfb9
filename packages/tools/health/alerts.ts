// When a rule's failure, and its end, are worth a message. All of it is pure.

import { printable } from "../../common/printable.ts";
import { type BriefRule, describeCause, type Health, inBrief, RULE_IDS, RULES, type RuleId } from "./rules.ts";

/** A rule must fail for this long before anyone is told. */
const FAILING_MS = 5000;

/** It must pass for this long to clear. Each time that it comes back within the longest of these, that is multiplied. */
const CLEARING_MS = 10_000;
const LONGEST_CLEARING_MS = 30 * 60_000;
const FLAP_FACTOR = 6;

export interface RuleState {
  /** Whether its last message said that it fails. */
  isAnnounced: boolean;
  /** Since when it has been the opposite of that. */
  contrarySinceMs?: number;
  clearingMs?: number;
  clearedAtMs?: number;
}

export type AlertStates = Partial<Record<RuleId, RuleState>>;

/** What the webhook gets. */
export interface Alert extends BriefRule {
  /** All of it in words, as Slack takes them. */
  text: string;
  pipe: string;
  state: "failing" | "cleared";
  at: string;
}

function nextState(state: RuleState, fails: boolean, nowMs: number): RuleState {
  const { isAnnounced, contrarySinceMs = nowMs, clearingMs = CLEARING_MS, clearedAtMs = -Infinity } = state;
  if (fails === isAnnounced) return { ...state, contrarySinceMs: undefined };
  if (nowMs - contrarySinceMs < (fails ? FAILING_MS : clearingMs)) return { ...state, contrarySinceMs };
  if (!fails) return { isAnnounced: false, clearingMs, clearedAtMs: nowMs };
  const isBack = nowMs - clearedAtMs < LONGEST_CLEARING_MS;
  return {
    isAnnounced: true,
    clearingMs: isBack ? Math.min(clearingMs * FLAP_FACTOR, LONGEST_CLEARING_MS) : CLEARING_MS,
  };
}

const SLACK_ESCAPES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** Slack reads `<…>` as a link or a mention, and other chats read `@name` as one. */
const asChatText = (line: string): string =>
  printable(line)
    .replace(/[&<>]/g, (char) => SLACK_ESCAPES[char] ?? char)
    .replace(/@(?=all|channel|everyone|here)/gi, "@\u200b");

function alertOf(pipe: string, rule: RuleId, health: Health, nowMs: number): Alert {
  const failing = health.failing.find((each) => each.rule === rule);
  const brief = inBrief(failing ?? { rule, title: RULES[rule].title, causes: [] });
  const lines = [
    `walhouse pipe ${pipe} ${failing ? "fails" : "has cleared"} ${rule}: ${brief.title}`,
    ...brief.causes.map((cause) => `${describeCause(cause)} Run: ${cause.command}`),
    ...(brief.moreCauses > 0 ? [`And ${brief.moreCauses} more.`] : []),
    ...(failing ? [`Runbook: docs/runbook.md#${rule}`] : []),
  ];
  const state = failing ? "failing" : "cleared";
  return { text: lines.map(asChatText).join("\n"), pipe, state, at: new Date(nowMs).toISOString(), ...brief };
}

/** A rule that could not be checked stays as it was. */
export function nextAlerts(
  pipe: string,
  before: AlertStates,
  health: Health,
  nowMs: number,
): { states: AlertStates; alerts: Alert[] } {
  const states: AlertStates = {};
  const alerts: Alert[] = [];
  for (const rule of RULE_IDS) {
    const state = before[rule] ?? { isAnnounced: false };
    const fails = health.unchecked.includes(rule)
      ? state.isAnnounced
      : health.failing.some((each) => each.rule === rule);
    const next = nextState(state, fails, nowMs);
    states[rule] = next;
    if (next.isAnnounced !== state.isAnnounced) alerts.push(alertOf(pipe, rule, health, nowMs));
  }
  return { states, alerts };
}
