/** Runs `work` on each item, `limit` at a time. After a failure it starts no more, and lets the others end first. */
export async function concurrently<T>(
  items: Iterable<T>,
  limit: number,
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  const iterator = items[Symbol.iterator]();
  const failures: unknown[] = [];
  const worker = async (): Promise<void> => {
    while (failures.length === 0) {
      const next = iterator.next();
      if (next.done) return;
      await work(next.value).catch((error: unknown) => failures.push(error));
    }
  };
  await Promise.all(Array.from({ length: limit }, worker));
  if (failures.length > 0) throw failures[0];
}

/** Like `Promise.all`, but it fails only when all have ended, so that no work outlives the call. */
export async function allEnded<const All extends Promise<unknown>[]>(all: All) {
  await Promise.allSettled(all);
  return Promise.all(all);
}
