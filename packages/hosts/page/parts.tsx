// The small pieces that both views use. Preact makes a text node of every string, so no name or message can be markup.

import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import { printable } from "../../common/printable.ts";
import { count, counted, duration } from "../../common/units.ts";
import type { Cause } from "../../tools/health/rules.ts";
import type { TableRow } from "../http/overview.ts";
import { linkTo } from "./hooks.ts";

export type Tone = "good" | "busy" | "warn" | "bad" | "quiet";

/** From the most urgent to the least. */
export const STATES: Record<TableRow["state"], [label: string, tone: Tone]> = {
  paused: ["Paused", "bad"],
  "needs-refresh": ["Needs refresh", "bad"],
  "left-out": ["Left out", "warn"],
  incomplete: ["Incomplete", "warn"],
  stale: ["Stale", "warn"],
  copying: ["Copying", "busy"],
  "catching-up": ["Catching up", "busy"],
  waiting: ["Waiting", "busy"],
  streaming: ["Streaming", "good"],
  stopped: ["Stopped", "quiet"],
};

export const Badge = ({ label, tone }: { label: string; tone: Tone }): JSX.Element => (
  <span class={`badge ${tone}`}>{label}</span>
);

export const StateBadge = ({ state }: Pick<TableRow, "state">): JSX.Element => (
  <Badge label={STATES[state][0]} tone={STATES[state][1]} />
);

export function Ago({ time, nowMs, never }: { time?: string | null; nowMs: number; never: string }): JSX.Element {
  if (!time) return <span class="muted">{never}</span>;
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {duration(Math.max(0, nowMs - Date.parse(time)) / 1000)} ago
    </time>
  );
}

/** walhouse's own sentences have commands and settings between backticks. */
export const Prose = ({ text }: { text: string }): JSX.Element => (
  <>
    {printable(text)
      .split(/`([^`]+)`/)
      .map((part, place) => (place % 2 ? <code key={place}>{part}</code> : part))}
  </>
);

export function CopyProgress({ copy }: { copy: NonNullable<TableRow["copy"]> }): JSX.Element {
  const { percent, rows, secondsLeft } = copy;
  return (
    <span class="progress">
      <progress max={100} value={percent} aria-label="Copied" />
      <span>
        {percent}% · {counted(rows, "row")}
        {secondsLeft ? ` · ${duration(secondsLeft)} left` : ""}
      </span>
    </span>
  );
}

function Command({ text }: { text: string }): JSX.Element {
  const code = useRef<HTMLElement>(null);
  const [label, setLabel] = useState("Copy");
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      setLabel("Copied");
    } catch {
      // Over plain HTTP from another machine, a page may not use the clipboard.
      if (code.current) getSelection()?.selectAllChildren(code.current);
      setLabel("Selected");
    }
    setTimeout(() => setLabel("Copy"), 1500);
  }
  return (
    <div class="command">
      <code ref={code}>{text}</code>
      <button type="button" onClick={() => void copy()}>
        {label}
      </button>
    </div>
  );
}

interface ProblemProps {
  rule: string;
  title: string;
  causes: Cause[];
  moreCauses?: number;
}

export function Problem({ rule, title, causes, moreCauses = 0 }: ProblemProps): JSX.Element {
  return (
    <section class="card problem">
      <header>
        <h2>{title}</h2>
        <span class="muted">docs/runbook.md#{rule}</span>
      </header>
      {causes.map(({ table, message, remedy, command }, place) => (
        <div class="cause" key={place}>
          <p>
            {table && (
              <a class="name" href={linkTo({ table })}>
                {printable(table)}
              </a>
            )}{" "}
            {printable(message)}
          </p>
          <p class="muted">
            <Prose text={remedy} />
          </p>
          <Command text={printable(command)} />
        </div>
      ))}
      {moreCauses > 0 && (
        <p class="cause">
          <a href={linkTo({ only: "attention" })}>And {count(moreCauses)} more</a>
        </p>
      )}
    </section>
  );
}
