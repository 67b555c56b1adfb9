import { FloatCodec } from "./float.ts";
import { type Column, ScalarColumn } from "./scalar-column.ts";
import { type Meter, Sink } from "./sink.ts";

const COMMA = 0x2c;

/** A pgvector value, `[1,2.5]`, as an `Array(Float32)`. It has no NULL elements, which ClickHouse's vector search demands. */
export class VectorColumn implements Column {
  unfit = 0;
  private count = 0;
  private readonly offsets: Sink;
  private readonly elements: ScalarColumn;

  constructor(meter: Meter) {
    this.offsets = new Sink(meter);
    this.elements = new ScalarColumn(new FloatCodec(4, "float4"), false, meter);
  }

  write(bytes: Buffer, start: number, end: number): void {
    for (let first = start + 1, at = first; at < end; at++) {
      if (bytes[at] !== COMMA && at < end - 1) continue;
      this.elements.write(bytes, first, at);
      this.count++;
      first = at + 1;
    }
    if (this.elements.unfit > 0) this.unfit++;
    this.elements.unfit = 0;
    this.writeNull();
  }

  writeNull(): void {
    this.offsets.integer(this.count, 8);
  }

  take(): Buffer[] {
    this.count = 0;
    return [...this.offsets.take(), ...this.elements.take()];
  }
}
