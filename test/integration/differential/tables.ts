import { KEY_TYPES, randomType } from "./column-types.ts";

/** Few names, so that they are used again. */
export const COLUMN_NAMES = ["a", "b", "c", "d", "e", "f", "g", "h"];
/** ClickHouse reads a dot as nesting, and has its own use for the last two. */
export const ODD_NAMES = ['"a.b"', '"a.c"', '"order"', "_part", "_row_exists"];
export const RESERVED_NAME = "_row_exists";
export const TABLE_NAMES = ["t0", "t1", "t2", "t3"];

/** Partitions are ranges of the column `part`, each this wide. */
export const PARTITION_WIDTH = 2;
export const PARTITION_SLOTS = 4;

export const bounds = (slot) => `FOR VALUES FROM (${slot * PARTITION_WIDTH}) TO (${(slot + 1) * PARTITION_WIDTH})`;
export const noteType = (table, column, type) => `COMMENT ON COLUMN ${table}.${column} IS '${type}'`;
export const shuffled = (items, random) =>
  items
    .map((item) => [random.int(0, 1e6), item])
    .sort(([a], [b]) => a - b)
    .map(([, item]) => item);

export const freshName = (prefix, random) => `${prefix}${random.int(1000, 999_999)}`;

export function createTable(name, random, { secret = false } = {}) {
  const partitioned = random.chance(0.3);
  const key = [["id", random.pick(KEY_TYPES)]];
  if (partitioned || random.chance(0.3)) key.push(["part", "int4"]);
  const others = COLUMN_NAMES.slice(0, random.int(1, 4)).map((column) => [column, randomType(random)]);
  const columns = shuffled([...key, ...others, ["place", "int4"], ...(secret ? [["secret", "secret"]] : [])], random);
  const definitions = columns.map(([column, type]) => {
    const required = key.some(([part]) => part === column) || random.chance(0.25);
    return `${column} ${type === "secret" ? "text" : type}${required ? " NOT NULL" : ""}`;
  });

  const keyList = key.map(([column]) => column).join();
  const identity = random.chance(0.35)
    ? "none"
    : random.pick(partitioned ? ["default", "full"] : ["default", "default", "full", "index"]);
  const index = freshName("key", random);
  const partitions = partitioned ? [freshName("p", random), freshName("p", random)] : [];
  return [
    `CREATE TABLE ${name} (${definitions.join(", ")})${partitioned ? " PARTITION BY RANGE (part)" : ""}`,
    ...columns.map(([column, type]) => noteType(name, column, type)),
    ...(identity === "none"
      ? []
      : [
          `ALTER TABLE ${name} ADD CONSTRAINT ${index} ${identity === "index" ? "UNIQUE" : "PRIMARY KEY"} (${keyList})`,
        ]),
    ...partitions.map((partition, slot) => `CREATE TABLE ${partition} PARTITION OF ${name} ${bounds(slot)}`),
    ...(identity === "index" ? [`ALTER TABLE ${name} REPLICA IDENTITY USING INDEX ${index}`] : []),
    ...(identity === "full" ? [name, ...partitions] : []).map((table) => `ALTER TABLE ${table} REPLICA IDENTITY FULL`),
  ].join("; ");
}
