import type { Random } from "../../support/random.ts";

/** Makes the input text of one value. */
export type Text = (random: Random) => string;

export const oneOf =
  (...choices: (string | Text)[]): Text =>
  (random) => {
    const choice = random.pick(choices);
    return typeof choice === "string" ? choice : choice(random);
  };

/** Mostly `usual`, and now and then one of the edges. */
export const withEdges = (usual: Text, ...edges: string[]): Text => oneOf(usual, usual, oneOf(...edges));

const sign = oneOf("", "-");
const two = (value: number) => String(value).padStart(2, "0");
export const quoted = (text: string) => `"${text.replace(/["\\]/g, "\\$&")}"`;

const PIECES = [
  ...Array.from("aZ09 ,;{}[]()\"'`\\\t\n\r\b\f\x01\x1f\x7f%é🐘\u2028\ufeff"),
  "NULL",
  "\\N",
  "\\x",
  "=>",
  "ação",
];
export const word: Text = (random) => random.list(0, 6, () => random.pick(PIECES)).join("");
export const prose: Text = withEdges((random) => word(random).repeat(random.pick([1, 1, 1, 30])), "", "NULL", " ");
export const short =
  (length: number): Text =>
  (random) =>
    Array.from(word(random)).slice(0, length).join("");

export const integer = (bits: number): Text =>
  withEdges(
    (random) => String(BigInt.asIntN(random.int(1, bits), random.bytes(8).readBigUInt64LE())),
    "0",
    String(-(2n ** BigInt(bits - 1))),
    String(2n ** BigInt(bits - 1) - 1n),
  );
export const unsigned: Text = withEdges((random) => String(random.int(3, 2 ** 32 - 1)), "4294967295");

export function decimal(whole: number, scale: number): Text {
  const largest = `0${"9".repeat(whole)}.${"9".repeat(scale)}`;
  const usual: Text = (random) => `${sign(random)}0${random.digits(0, whole)}.${random.digits(0, scale)}`;
  return withEdges(usual, "0", largest, `-${largest}`);
}

const FLOAT_EDGES = ["0", "-0", "NaN", "Infinity", "-Infinity"];
export const float4 = withEdges(
  oneOf(decimal(4, 3), (random) => String(random.bytes(4).readFloatLE())),
  ...FLOAT_EDGES,
  "1e-45",
  "3.4028235e38",
  "7.038531e-26",
);
export const float8 = withEdges(
  oneOf(decimal(9, 9), (random) => String(random.bytes(8).readDoubleLE())),
  ...FLOAT_EDGES,
  "5e-324",
  "2.2250738585072014e-308",
  "1.7976931348623157e308",
);

const anyDay: Text = (random) => new Date(random.int(-25_566, 120_528) * 86_400_000).toISOString().slice(0, 10);
/** A day short of the years 1 to 9999 at each end, which leaves room for a time zone. */
export const farDay: Text = (random) =>
  new Date(random.int(-719_161, 2_932_895) * 86_400_000).toISOString().slice(0, 10);
export const date = withEdges(
  oneOf(anyDay, anyDay, farDay),
  "0001-01-01",
  "9999-12-31",
  "1900-01-01",
  "2299-12-31",
  "1969-12-31",
  "1970-01-01",
  "2000-02-29",
);
export const time: Text = (random) =>
  `${two(random.int(0, 23))}:${two(random.int(0, 59))}:${two(random.int(0, 59))}.${random.digits(1, 6)}`;
export const zone = oneOf("+00", "-03", "+05:30", "+13");
export const timestamp = (suffix: Text = () => ""): Text =>
  withEdges(
    (random) => `${oneOf(anyDay, anyDay, farDay)(random)} ${time(random)}${suffix(random)}`,
    "0001-01-01 00:00:00+00",
    "9999-12-31 23:59:59.999999+00",
    "1900-01-01 00:00:00+00",
    "1969-12-31 23:59:59.999999+00",
    "1970-01-01 00:00:00+00",
    "2299-12-31 23:59:59.999999+00",
  );
export const farDate = oneOf("infinity", "-infinity", "0044-03-15 BC", "2020-01-01 BC", "12020-01-01");
export const interval: Text = (random) =>
  ["months", "days", "seconds"].map((unit) => `${sign(random)}${random.int(0, 999)} ${unit}`).join(" ");

export const hex =
  (low: number, high: number): Text =>
  (random) =>
    random.bytes(random.int(low, high)).toString("hex");
export const bits =
  (low: number, high: number): Text =>
  (random) =>
    random.list(low, high, () => random.int(0, 1)).join("");
export const address: Text = (random) =>
  random.chance(0.5) ? `192.0.2.${random.int(0, 255)}` : `2001:db8::${hex(2, 2)(random)}`;

export const json: Text = oneOf(
  (random) => JSON.stringify({ [word(random)]: [prose(random), null, random.int(0, 99)] }, null, random.int(0, 2)),
  (random) => JSON.stringify(word(random)),
  oneOf("null", "[9007199254740993, 1.10, 1e2]", '{"a":  1, "a": 2}'),
);
export const hstore: Text = (random) =>
  random.list(0, 3, () => `${quoted(word(random))}=>${random.chance(0.2) ? "NULL" : quoted(prose(random))}`).join(",");

export const point: Text = (random) => `(${decimal(3, 3)(random)},${decimal(3, 3)(random)})`;
export const points =
  (low: number, high: number): Text =>
  (random) =>
    random.list(low, high, () => point(random)).join(",");

export const range = (bound: Text): Text =>
  oneOf(
    "empty",
    (random) => `[${quoted(bound(random))},)`,
    (random) => `(,${quoted(bound(random))})`,
  );
