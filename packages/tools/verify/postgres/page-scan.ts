import { resize } from "../../../common/throttle.ts";
import { tookTooLong } from "../../../postgres/connection/errors.ts";
import type { Query } from "../checksums.ts";

const FIRST_STEP_PAGES = 4;
/** Holds about 100,000 of the narrowest rows. */
const LARGEST_STEP_PAGES = 512;

const LEAF_PAGES = `
  SELECT (pg_relation_size(relid) / current_setting('block_size')::int)::float8 AS pages
  FROM (SELECT relid FROM pg_partition_tree($1::regclass) UNION SELECT $1::regclass) tree`;

/**
 * Runs `select` on one range of pages after another, given as the tids $1 and $2. Unlike ranges of keys, this reads
 * the disk in order and needs no operator of the key's type. A row that is written meanwhile may be seen twice or never.
 */
export async function* queryByPages<Row>(query: Query, table: string, select: string): AsyncGenerator<Row[]> {
  const leaves = await query<{ pages: number | null }>(LEAF_PAGES, [table]);
  let budget = FIRST_STEP_PAGES;
  for (let page = 0; ; ) {
    // A range of pages is read from every partition that is long enough.
    const unfinished = leaves.filter(({ pages }) => (pages ?? 0) > page).length;
    if (unfinished === 0) return;
    const step = Math.ceil(budget / unfinished);
    const began = performance.now();
    const rows = await query<Row>(select, [`(${page},0)`, `(${page + step},0)`]).catch((error: unknown) => {
      if (step === 1 || !tookTooLong(error)) throw error;
    });
    budget = resize(budget, rows ? performance.now() - began : "failed", LARGEST_STEP_PAGES);
    if (!rows) continue;
    page += step;
    yield rows;
  }
}
