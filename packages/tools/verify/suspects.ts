import fs from "node:fs/promises";
import os from "node:os";
import path from "node:path";
import { crc32 } from "node:zlib";
import { type BucketGroup, onBothSides, type Sides } from "./buckets.ts";
import type { RowDigest } from "./checksums.ts";

/** A key as JSON, which makes it one string on one line. */
export type KeyId = string;

export const idOf = (key: string[]): KeyId => JSON.stringify(key);
export const keyOf = (id: KeyId): string[] => JSON.parse(id) as string[];

/** One side's digests, dealt by key into piles that each fit in memory. A single pile never goes to disk. */
class Piles {
  private readonly prefix: string | undefined;
  private readonly count: number;
  private readonly kept: string[] = [];

  constructor(count: number, prefix: string | undefined) {
    this.count = count;
    this.prefix = prefix;
  }

  async add(rows: RowDigest[]): Promise<void> {
    const lines = rows.map(({ key, digest }) => ({ id: idOf(key), digest }));
    for (const [pile, members] of Map.groupBy(lines, ({ id }) => crc32(id) % this.count)) {
      const text = members.map(({ id, digest }) => `${id}\t${digest}\n`).join("");
      if (this.prefix) await fs.appendFile(this.prefix + pile, text);
      else this.kept.push(text);
    }
  }

  async read(pile: number): Promise<Set<string>> {
    const text = this.prefix
      ? await fs.readFile(this.prefix + pile, { encoding: "utf8", flag: "a+" })
      : this.kept.join("");
    return new Set(text.split("\n"));
  }
}

/**
 * Lists the rows of some buckets on both sides, and yields each key whose digests do not match. The lists come in
 * different orders, and on a busy table they can be long, so they are matched through temporary files.
 */
export async function* findSuspects(sides: Sides, group: BucketGroup, pileRows: number): AsyncGenerator<KeyId> {
  const count = Math.ceil(group.rows / pileRows);
  const dir = count > 1 ? await fs.mkdtemp(path.join(os.tmpdir(), "walhouse-verify-")) : undefined;
  try {
    const [source, target] = await onBothSides(sides, async (side, name) => {
      const piles = new Piles(count, dir && path.join(dir, name));
      for await (const rows of side.digests(group.buckets)) await piles.add(rows);
      return piles;
    });
    for (let pile = 0; pile < count; pile++) {
      const unmatched = (await source.read(pile)).symmetricDifference(await target.read(pile));
      yield* new Set(unmatched.values().map((line) => line.slice(0, line.indexOf("\t"))));
    }
  } finally {
    if (dir) await fs.rm(dir, { recursive: true, force: true });
  }
}
