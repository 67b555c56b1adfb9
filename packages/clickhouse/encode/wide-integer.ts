import { POWERS_OF_TEN, readDigits } from "./ascii.ts";
import type { Sink } from "./sink.ts";

/** A 32-bit limb times a million, plus a carry, is still exact in a double. */
const STEP_DIGITS = 6;
const LIMBS = 9;

/** Enough for any 256-bit number, and few enough for the limbs. */
export const MAX_WIDE_DIGITS = 78;

/** A reusable integer of 288 bits, which spares the hot path a BigInt per value. */
export class WideInteger {
  private readonly limbs = new Uint32Array(LIMBS);
  private used = 0;

  clear(): void {
    for (let i = 0; i < LIMBS; i++) this.limbs[i] = 0;
    this.used = 0;
  }

  appendDigits(bytes: Buffer, start: number, end: number): void {
    for (let at = start; at < end; at += STEP_DIGITS) {
      const count = Math.min(STEP_DIGITS, end - at);
      this.multiplyAdd(POWERS_OF_TEN[count]!, readDigits(bytes, at, at + count));
    }
  }

  appendZeros(count: number): void {
    for (let left = count; left > 0; left -= STEP_DIGITS)
      this.multiplyAdd(POWERS_OF_TEN[Math.min(STEP_DIGITS, left)]!, 0);
  }

  increment(): void {
    this.multiplyAdd(1, 1);
  }

  /** Switches to two's complement, after which only `fits` and `writeTo` apply. */
  negate(): void {
    let carry = 1;
    for (let i = 0; i < LIMBS; i++) {
      this.limbs[i] = ~this.limbs[i]! + carry;
      if (this.limbs[i] !== 0) carry = 0;
    }
  }

  /** A number fits when all its higher bits only repeat the sign. */
  fits(bytes: number, signed: boolean): boolean {
    const sign = signed ? this.limbs[LIMBS - 1]! >> 31 : 0;
    const valueBits = bytes * 8 - (signed ? 1 : 0);
    const first = valueBits >> 5;
    for (let i = first + 1; i < LIMBS; i++) if ((this.limbs[i]! | 0) !== sign) return false;
    return this.limbs[first]! >> (valueBits & 31) === sign;
  }

  writeTo(out: Sink, bytes: number): void {
    const at = out.reserve(Math.max(bytes, 4));
    for (let i = 0; i * 4 < bytes; i++) out.view.setUint32(at + i * 4, this.limbs[i]!, true);
    out.at = at + bytes;
  }

  private multiplyAdd(factor: number, addend: number): void {
    let carry = addend;
    for (let i = 0; i < this.used; i++) {
      const product = this.limbs[i]! * factor + carry;
      carry = Math.floor(product / 2 ** 32);
      this.limbs[i] = product - carry * 2 ** 32;
    }
    if (carry > 0) this.limbs[this.used++] = carry;
  }
}
