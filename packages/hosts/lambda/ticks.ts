// A tick is a delayed message that makes the poller run between two of its scheduled runs.

/** A tick that is this late has been overtaken by the next minute's run. */
export const TICK_STALE_SECONDS = 60;

/** The part of Lambda's event for an SQS message that the poller reads. */
export interface TickEvent {
  Records: { body: string }[];
}

/** SQS tells a reader when a message was sent, but not how long it was delayed. */
export const tickBody = (delaySeconds: number, nowMs: number): string =>
  JSON.stringify({ dueAtMs: nowMs + delaySeconds * 1000 });

export const isTickEvent = (event: object | null): event is TickEvent => event !== null && "Records" in event;

function dueAtMs(body: string): number {
  try {
    return Number(JSON.parse(body).dueAtMs);
  } catch {
    return Number.NaN;
  }
}

/** A message that is no tick counts as stale. */
export const hasFreshTick = ({ Records }: TickEvent, nowMs: number): boolean =>
  Records.some(({ body }) => nowMs - dueAtMs(body) <= TICK_STALE_SECONDS * 1000);
