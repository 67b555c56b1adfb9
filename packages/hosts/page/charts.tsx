import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { bytes, duration } from "../../common/units.ts";
import type { Charts as Points, Range } from "../../tools/health/charts.ts";
import type { Overview } from "../http/overview.ts";
import { usePolled } from "./hooks.ts";

const RANGES: Record<Range, string> = { "15m": "15 min", "1h": "1 h", "6h": "6 h", "24h": "24 h" };
const HEIGHT = 132;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const clock = (seconds: number): string =>
  new Date(seconds * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** Each with the steps at which its axis has round labels. */
const SCALES = {
  seconds: {
    print: duration,
    steps: [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800, 6_048_000],
  },
  bytes: { print: bytes, steps: Array.from({ length: 50 }, (_, power) => 2 ** power) },
  rate: { print: (value: number) => compact.format(value), steps: undefined },
};

/** A value with no neighbour makes no line, so it is drawn as a dot. */
function lonePoints({ data: [, values = []] }: uPlot): number[] {
  const isKnown = (place: number): boolean => typeof values[place] === "number";
  return [...values.keys()].filter((place) => isKnown(place) && !isKnown(place - 1) && !isKnown(place + 1));
}

interface ChartProps {
  title: string;
  scale: keyof typeof SCALES;
  unit?: string;
  now: number | null | undefined;
  seconds: number[];
  values: (number | null)[];
  theme: string;
}

function Chart({ title, scale, unit, now, seconds, values, theme }: ChartProps): JSX.Element {
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const [pointed, point] = useState<number | null>(null);
  const { print, steps } = SCALES[scale];

  useEffect(() => {
    const element = holder.current as HTMLDivElement;
    const style = getComputedStyle(element);
    const colour = (name: string): string => style.getPropertyValue(name);
    const axis = { stroke: colour("--muted"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
    const options: uPlot.Options = {
      width: element.clientWidth,
      height: HEIGHT,
      padding: [8, 18, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: { y: { range: (_, __, most) => [0, Math.max(2, (most ?? 0) * 1.15)] } },
      axes: [
        { ...axis, size: 26, space: 64, grid: { show: false }, values: (_, ticks) => ticks.map(clock) },
        {
          ...axis,
          size: 58,
          space: 28,
          ...(steps && { incrs: steps }),
          grid: { stroke: colour("--line"), width: 1 },
          values: (_, ticks) => ticks.map(print),
        },
      ],
      series: [
        {},
        {
          stroke: colour("--accent"),
          fill: colour("--accent-wash"),
          width: 1.5,
          points: { show: false, filter: lonePoints, size: 4, fill: colour("--accent") },
        },
      ],
      hooks: { setCursor: [({ cursor }) => point(cursor.idx ?? null)] },
    };
    const made = new uPlot(options, [[], []], element);
    const resizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizes.observe(element);
    plot.current = made;
    return () => {
      resizes.disconnect();
      made.destroy();
    };
  }, [theme]);
  useEffect(() => plot.current?.setData([seconds, values]), [seconds, values, theme]);

  const known = values.filter((value) => value !== null);
  const peak = known.length > 0 ? `peak ${print(Math.max(now ?? 0, ...known))}` : "no samples yet";
  const shown = pointed === null ? now : values[pointed];
  return (
    <figure class={known.length > 0 ? "card chart" : "card chart blank"}>
      <figcaption>
        <h3>{title}</h3>
        <span class="muted">{pointed === null ? peak : `at ${clock(seconds[pointed] ?? 0)}`}</span>
        <strong>
          {typeof shown === "number" ? print(shown) : "–"} <small>{unit}</small>
        </strong>
      </figcaption>
      <div class="plot" ref={holder} role="img" aria-label={`${title} over time, ${peak}`} />
    </figure>
  );
}

const NO_POINTS: Points = { seconds: [], lagSeconds: [], slotBytes: [], rowsPerSecond: [] };

const LEAST_POINTS = 24;

/** A young pipe's few samples would be a speck at the edge. */
function sinceFirstSample({ seconds, lagSeconds, slotBytes, rowsPerSecond }: Points): Points {
  const first = seconds.findIndex((_, place) => (slotBytes[place] ?? rowsPerSecond[place]) !== null);
  const cut = <Value,>(values: Value[]): Value[] =>
    values.slice(Math.max(0, Math.min(first, seconds.length - LEAST_POINTS)));
  return {
    seconds: cut(seconds),
    lagSeconds: cut(lagSeconds),
    slotBytes: cut(slotBytes),
    rowsPerSecond: cut(rowsPerSecond),
  };
}

interface ChartsProps {
  overview: Overview;
  range: string | undefined;
  onRange: (range: Range) => void;
  theme: string;
}

export function Charts({ overview, range: asked = "", onRange, theme }: ChartsProps): JSX.Element {
  const range = Object.hasOwn(RANGES, asked) ? asked : "1h";
  const { value: points = NO_POINTS } = usePolled<Points>(`page/charts.json?range=${range}`, 5000);
  const { seconds, lagSeconds, slotBytes, rowsPerSecond } = useMemo(() => sinceFirstSample(points), [points]);
  const common = { seconds, theme };
  // The last step may not have its sample yet.
  const rate = rowsPerSecond.at(-2);
  return (
    <section aria-labelledby="activity">
      <div class="heading">
        <h2 id="activity">Activity</h2>
        <div class="switch" role="group" aria-label="Time range">
          {(Object.keys(RANGES) as Range[]).map((each) => (
            <button key={each} type="button" aria-pressed={each === range} onClick={() => onRange(each)}>
              {RANGES[each]}
            </button>
          ))}
        </div>
      </div>
      <div class="charts">
        <Chart title="Lag" scale="seconds" now={overview.lagSeconds} values={lagSeconds} {...common} />
        <Chart title="WAL held by the slot" scale="bytes" now={overview.slotBytes} values={slotBytes} {...common} />
        <Chart title="Throughput" scale="rate" unit="rows/s" now={rate} values={rowsPerSecond} {...common} />
      </div>
    </section>
  );
}
