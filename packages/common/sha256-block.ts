// The step of SHA-256 that takes in one block (FIPS 180-4, section 6.2.2). node:crypto does not offer it alone.
//
// It is most of the cost of a hashed column. So its 64 rounds are written out here as WebAssembly, which takes about half
// the time of the same loop in JavaScript.

/** Node has this global, but TypeScript declares it only for browsers. */
declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Instance: new (module: object) => { exports: { f: () => void; m: { buffer: ArrayBuffer } } };
};

/** A stretch of WebAssembly's binary format. An expression leaves its value on the stack. */
type Code = number[];

/** Signed LEB128, which serves for the sizes too. */
function leb(value: number): Code {
  const low = value & 0x7f;
  return value >= -64 && value < 64 ? [low] : [low | 0x80, ...leb(value >> 7)];
}

const constant = (value: number): Code => [0x41, ...leb(value)];
const get = (local: number): Code => [0x20, local];
const set = (local: number, value: Code): Code => [...value, 0x21, local];
/** The memory holds the block's 16 words, and then the state's 8. A word is loaded into the local of its number. */
const load = (word: number): Code => [...constant(4 * word), 0x28, 2, 0];
const store = (word: number, value: Code): Code => [...constant(4 * word), ...value, 0x36, 2, 0];

const operator =
  (opcode: number) =>
  (...operands: Code[]): Code =>
    operands.reduce((left, right) => [...left, ...right, opcode]);
const add = operator(0x6a);
const and = operator(0x71);
const or = operator(0x72);
const xor = operator(0x73);
const shift = (word: Code, bits: number): Code => operator(0x76)(word, constant(bits));
/** The XOR of the word's rotations to the right. */
const rotations = (word: Code, ...bits: number[]): Code =>
  xor(...bits.map((each) => operator(0x78)(word, constant(each))));

const BLOCK_WORDS = 16;
const STATE_WORDS = 8;
const ALL_WORDS = Array.from({ length: BLOCK_WORDS + STATE_WORDS }, (_, word) => word);

/** The standard's constants are the first 32 bits of the fractions of the primes' roots. */
function rootFractions(root: (value: number) => number, count: number): Int32Array {
  const primes: number[] = [];
  for (let number = 2; primes.length < count; number++)
    if (primes.every((prime) => number % prime !== 0)) primes.push(number);
  return Int32Array.from(primes, (prime) => (root(prime) % 1) * 2 ** 32);
}

/** No value is moved. Each round finds the standard's `a` to `h` one local further on, and so the schedule's words. */
function roundCode(round: number, roundConstant: number): Code {
  const wordAt = (back: number): number => (round - back) & (BLOCK_WORDS - 1);
  const localOf = (letter: string): number => BLOCK_WORDS + (("abcdefgh".indexOf(letter) - round) & (STATE_WORDS - 1));
  const value = (letter: string): Code => get(localOf(letter));
  const [x, y] = [get(wordAt(15)), get(wordAt(2))];
  const mixed = add(xor(rotations(x, 7, 18), shift(x, 3)), xor(rotations(y, 17, 19), shift(y, 10)));
  const choice = xor(value("g"), and(value("e"), xor(value("f"), value("g"))));
  const majority = or(and(value("a"), value("b")), and(value("c"), or(value("a"), value("b"))));
  const taken = add(constant(roundConstant), get(wordAt(0)), value("h"), choice, rotations(value("e"), 6, 11, 25));
  return [
    ...(round < BLOCK_WORDS ? [] : set(wordAt(0), add(get(wordAt(16)), get(wordAt(7)), mixed))),
    ...set(localOf("h"), taken),
    ...set(localOf("d"), add(value("d"), value("h"))),
    ...set(localOf("h"), add(value("h"), majority, rotations(value("a"), 2, 13, 22))),
  ];
}

/** A module that exports its one page of memory as `m`, and as `f` a function with no parameters and no result. */
function moduleOf(body: Code): Uint8Array {
  const sized = (code: Code): Code => [...leb(code.length), ...code];
  const list = (...items: Code[]): Code => [items.length, ...items.flat()];
  const name = (text: string): Code => sized([...Buffer.from(text)]);
  const sections: Record<string, Code> = {
    type: [1, ...sized(list([0x60, 0, 0]))],
    function: [3, ...sized(list([0]))],
    memory: [5, ...sized(list([0, 1]))],
    export: [7, ...sized(list([...name("f"), 0, 0], [...name("m"), 2, 0]))],
    code: [10, ...sized(list(sized([...list([ALL_WORDS.length, 0x7f]), ...body, 0x0b])))],
  };
  return Uint8Array.from([...Buffer.from("\0asm\x01\0\0\0"), ...Object.values(sections).flat()]);
}

export interface Sha256 {
  /** The state in which every hash starts. */
  firstState: Int32Array;
  state: Int32Array;
  block: Int32Array;
  /** Takes `block` into `state`. */
  compress: () => void;
}

function compile(): Sha256 {
  const body = [
    ...ALL_WORDS.map((word) => set(word, load(word))),
    ...Array.from(rootFractions(Math.cbrt, 64), (roundConstant, round) => roundCode(round, roundConstant)),
    ...ALL_WORDS.slice(BLOCK_WORDS).map((word) => store(word, add(load(word), get(word)))),
  ];
  const { f: compress, m: memory } = new WebAssembly.Instance(new WebAssembly.Module(moduleOf(body.flat()))).exports;
  return {
    firstState: rootFractions(Math.sqrt, STATE_WORDS),
    state: new Int32Array(memory.buffer, 4 * BLOCK_WORDS, STATE_WORDS),
    block: new Int32Array(memory.buffer, 0, BLOCK_WORDS),
    compress,
  };
}

let compiled: Sha256 | undefined;

/** All callers share one, which is compiled on first use. */
export const sha256 = (): Sha256 => (compiled ??= compile());
