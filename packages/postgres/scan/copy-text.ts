import { NULL, type Tuple } from "../../core/stream/tuple.ts";

const [TAB, NEWLINE, BACKSLASH, NULL_MARK] = Buffer.from("\t\n\\N");

const UNESCAPED = Uint8Array.from({ length: 256 }, (_, byte) => byte);
for (const [letter, byte] of Object.entries({ b: 8, t: 9, n: 10, v: 11, f: 12, r: 13 }))
  UNESCAPED[letter.charCodeAt(0)] = byte;

/** Finds the cells of one row of COPY's text format, and removes its escapes in place. */
export function splitRow(row: Buffer, start: number, limit: number, { starts, ends }: Tuple): void {
  let at = start;
  for (let cell = 0; cell < starts.length; cell++, at++) {
    starts[cell] = at;
    let byte = row[at] as number;
    while (byte > (NEWLINE as number) && byte !== BACKSLASH) byte = row[++at] as number;
    let end = at;
    for (; byte !== TAB && byte !== NEWLINE && at < limit; byte = row[++at] as number) {
      if (byte === BACKSLASH && row[++at] === NULL_MARK) starts[cell] = NULL;
      row[end++] = byte === BACKSLASH ? (UNESCAPED[row[at] as number] as number) : byte;
    }
    ends[cell] = end;
  }
}
