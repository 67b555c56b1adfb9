import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, WalhouseError } from "../../core/errors.ts";
import type { Control } from "../../core/stream/checkpoints.ts";
import type { Runtime } from "../runtime.ts";

export const notSetUp = ({ settings }: Runtime): WalhouseError =>
  new WalhouseError("NOT_SET_UP", `Pipe ${settings.name} is not set up`);

/** Repeats `work` while it finds its lease taken. The holder lets go, or dies and lets it lapse. */
export async function untilFree<T>(work: () => Promise<T | "busy">): Promise<T> {
  for (; ; await sleep(200)) {
    const result = await work();
    if (result !== "busy") return result;
  }
}

export const changeControl = ({ state }: Runtime, change: (control: Control) => Control): Promise<void> =>
  untilFree(() => state.control.hold((lease) => lease.save(change(lease.head ?? {}))));

/** What the pipe has saved, or `nothing` if even its stores are missing. */
export const unlessNotSetUp = <T>(read: () => Promise<T>, nothing: T): Promise<T> =>
  Promise.try(read).catch((error: unknown) => (hasCode(error, "NOT_SET_UP") ? nothing : Promise.reject(error)));
