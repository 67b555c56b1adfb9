const code = (char: string): number => char.charCodeAt(0);

export const SPACE = code(" ");
export const QUOTE = code('"');
export const MINUS = code("-");
export const DOT = code(".");
export const ZERO = code("0");
export const COLON = code(":");
export const EQUALS = code("=");
export const BACKSLASH = code("\\");
export const OPEN_BRACKET = code("[");
export const OPEN_BRACE = code("{");
export const CLOSE_BRACE = code("}");

export const isDigit = (byte: number): boolean => byte >= ZERO && byte <= ZERO + 9;

export function startsWith(bytes: Buffer, start: number, end: number, word: string): boolean {
  if (end - start < word.length) return false;
  for (let i = 0; i < word.length; i++) if (bytes[start + i] !== word.charCodeAt(i)) return false;
  return true;
}

export const isWord = (bytes: Buffer, start: number, end: number, word: string): boolean =>
  end - start === word.length && startsWith(bytes, start, end, word);

/** The offset of the first byte that is no digit, or `end`. */
export function skipDigits(bytes: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && isDigit(bytes[at]!)) at++;
  return at;
}

/** Appends the digits in a range to `leading`. Exact while the result is a safe integer. */
export function readDigits(bytes: Buffer, start: number, end: number, leading = 0): number {
  let value = leading;
  for (let at = start; at < end; at++) value = value * 10 + (bytes[at]! - ZERO);
  return value;
}

/** The offset of the quote that closes the one at `start`, or -1. A backslash escapes the next byte. */
export function closingQuote(bytes: Buffer, start: number, end: number): number {
  for (let at = start + 1; at < end; at++) {
    if (bytes[at] === QUOTE) return at;
    if (bytes[at] === BACKSLASH) at++;
  }
  return -1;
}

const NIBBLES = Int8Array.from({ length: 256 }, (_, byte) => "0123456789abcdef".indexOf(String.fromCharCode(byte)));

/** The byte that two hex digits spell; negative if they are not hex digits. */
export const readHexPair = (bytes: Buffer, at: number): number =>
  (NIBBLES[bytes[at]!]! << 4) | NIBBLES[bytes[at + 1]!]!;

/** Every power of ten that a double holds exactly. */
export const POWERS_OF_TEN: Float64Array = Float64Array.from({ length: 23 }, (_, power) => Number(`1e${power}`));
