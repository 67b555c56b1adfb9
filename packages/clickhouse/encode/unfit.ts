// The encoder's part in widening a column (engine/table/widening.ts): it tells what a column lacks for the values that
// it has met, and keeps the text of those that no type holds.

import { type ColumnFormat, type Need, NULL_ARRAY } from "../../engine/table/layout.ts";
import { ADJUSTED, REJECTED, TOO_FAR } from "./codec.ts";
import type { ColumnWriter, Unfit } from "./column.ts";

/** What a column must gain before values with these outcomes can be stored. With nothing, they lose nothing. */
export function needsOf({ target, nullable, years, exact }: ColumnFormat, outcomes: number): Need[] {
  const mayGainYears = target.includes("Date") && years === undefined;
  const needs: Need[] = [];
  if (mayGainYears && outcomes & (ADJUSTED | TOO_FAR)) needs.push("far-years");
  if (exact === undefined && outcomes & ~(mayGainYears ? TOO_FAR : 0)) needs.push("text");
  if (!nullable && !target.startsWith("Array") && outcomes & REJECTED) needs.push("null");
  return needs;
}

const NULL_ARRAY_BYTES = Buffer.from(NULL_ARRAY);

/** Writes a column, and beside it the text of each value that does not fit it. */
export class WithExactText implements ColumnWriter {
  readonly unfit: Unfit;
  readonly #typed: ColumnWriter;
  readonly #texts: ColumnWriter;

  constructor(typed: ColumnWriter, texts: ColumnWriter) {
    this.unfit = typed.unfit;
    this.#typed = typed;
    this.#texts = texts;
  }

  write(bytes: Buffer, start: number, end: number): void {
    const before = this.unfit.count;
    this.#typed.write(bytes, start, end);
    if (this.unfit.count === before) this.#texts.writeNull();
    else this.#texts.write(bytes, start, end);
  }

  writeNull(): void {
    const before = this.unfit.count;
    this.#typed.writeNull();
    if (this.unfit.count === before) this.#texts.writeNull();
    else this.#texts.write(NULL_ARRAY_BYTES, 0, NULL_ARRAY_BYTES.length);
  }

  writeBlank(): void {
    this.#typed.writeBlank();
    this.#texts.writeNull();
  }
}
