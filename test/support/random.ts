import { createHash } from "node:crypto";

/** The same seed gives the same sequence on every machine. */
export class Random {
  private readonly seed: string;
  private draws = 0;

  constructor(seed: number | string) {
    this.seed = String(seed);
  }

  /** Up to 64 bytes. */
  bytes(count: number): Buffer {
    return createHash("sha512")
      .update(`${this.seed}:${this.draws++}`)
      .digest()
      .subarray(0, count);
  }

  /** Both bounds included. */
  int(low: number, high: number): number {
    return low + (this.bytes(6).readUIntLE(0, 6) % (high - low + 1));
  }

  chance(probability: number): boolean {
    return this.int(0, 999_999) < probability * 1e6;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.int(0, choices.length - 1)]!;
  }

  list<T>(low: number, high: number, make: () => T): T[] {
    return Array.from({ length: this.int(low, high) }, make);
  }

  digits(low: number, high: number): string {
    return this.list(low, high, () => this.int(0, 9)).join("");
  }
}
