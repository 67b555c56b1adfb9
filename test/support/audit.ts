import { setTimeout as sleep } from "node:timers/promises";
import { batch } from "./keyless.ts";
import { newPipe } from "./new-pipe.ts";

/** At the highest share. The tests' sessions end at once, which reports their counts. */
export const AUDITING = [{ audit: 0.5 }, { countersLateMs: 1000 }];

export async function damagedPipe(settings = {}) {
  const pipe = await newPipe({ ...AUDITING[0], ...settings }, AUDITING[1]);
  return Object.assign(pipe, { isDamaged: true });
}

/** Runs the functions as their schedules would, with no command, until `check` passes. */
export async function scheduledUntil(pipe, check, between = async () => {}) {
  for (const endMs = Date.now() + 60_000; ; await sleep(20)) {
    await between();
    await batch(pipe);
    try {
      return await check();
    } catch (error) {
      if (Date.now() > endMs) throw error;
    }
  }
}

/** Until a pass that began after the call has found each table equal that `pick` takes. */
export function untilVerified(pipe, pick = () => true, between?) {
  const startMs = Date.now();
  const check = async () => {
    const left = (await pipe.status()).tables.filter(
      (table) => pick(table) && !(Date.parse(table.verifiedAt) > startMs),
    );
    if (left.length > 0)
      throw new Error(`Not verified: ${JSON.stringify(left, ["table", "state", "waitsFor", "notes", "verifiedAt"])}`);
  };
  return scheduledUntil(pipe, check, between);
}

export const mutate = (pipe, table, command) =>
  pipe.clickhouse(`ALTER TABLE ${table}__versions ${command} SETTINGS mutations_sync = 2`);
