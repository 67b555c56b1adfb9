import { type Codec, EXACT, REJECTED } from "./codec.ts";
import { type Meter, Sink } from "./sink.ts";

export interface ColumnWriter {
  /** Takes one value as Postgres sends it. Keeps no reference to `bytes`. */
  write(bytes: Buffer, start: number, end: number): void;
  /** Writes NULL, `[]`, or the type's zero where the column is not nullable. */
  writeNull(): void;
  /** How many values did not fit. The caller reads and resets it. */
  unfit: number;
}

export interface Column extends ColumnWriter {
  /** Hands over the column's Native data, and starts afresh. */
  take(): Buffer[];
}

/** In Native: one NULL flag per row if the column is nullable, then one value per row. */
export class ScalarColumn implements Column {
  unfit = 0;
  private readonly codec: Codec;
  private readonly nulls: Sink | undefined;
  private readonly values: Sink;

  constructor(codec: Codec, nullable: boolean, meter: Meter) {
    this.codec = codec;
    this.nulls = nullable ? new Sink(meter) : undefined;
    this.values = new Sink(meter);
  }

  write(bytes: Buffer, start: number, end: number): void {
    const outcome = this.codec.encode(bytes, start, end, this.values);
    if (outcome !== EXACT) this.unfit++;
    if (outcome === REJECTED) this.writeNull();
    else this.nulls?.byte(0);
  }

  writeNull(): void {
    this.nulls?.byte(1);
    this.values.zeros(this.codec.zeroBytes);
  }

  take(): Buffer[] {
    return [...(this.nulls?.take() ?? []), ...this.values.take()];
  }
}
