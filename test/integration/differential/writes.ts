import { keyValue, valueOf } from "./column-types.ts";
import { PARTITION_WIDTH } from "./tables.ts";

const writable = (table) => table.columns.filter((column) => !column.generated);

function cell(column, random, parts) {
  if (column.name === "part") return keyValue(column.type, random.int(...parts));
  if (column.key) return keyValue(column.type, random.int(1, 60));
  if (column.name === "place") return !column.notNull && random.chance(0.2) ? "NULL" : String(random.int(0, 4));
  return !column.notNull && random.chance(0.15) ? "NULL" : valueOf(column.type, random);
}

const partsOf = (table) => [0, Math.max(table.partitions.length, 1) * PARTITION_WIDTH - 1];

/** About one row in `share`. */
function someRows(table, random, share) {
  const key = table.columns.filter((column) => column.key);
  return `WHERE hashtext(concat(${key.map(({ name }) => name).join()}, ${random.int(0, 99)})) % ${share} = 0`;
}

export function insert(table, random, { rows = random.int(1, 4), parts = partsOf(table) } = {}) {
  const columns = writable(table).filter((column) => column.key || column.notNull || random.chance(0.9));
  const row = () => columns.map((column) => cell(column, random, parts));
  const values = random.list(rows, rows, () => `(${row().join()})`);
  return `INSERT INTO ${table.name} (${columns.map(({ name }) => name).join()}) VALUES ${values.join()} ON CONFLICT DO NOTHING`;
}

function update(table, random, key, name) {
  const column = random.pick(writable(table).filter((each) => each.key === key && each.name === (name ?? each.name)));
  const value = column && cell(column, random, partsOf(table));
  return column && `UPDATE ${table.name} SET ${column.name} = ${value} ${someRows(table, random, key ? 9 : 4)}`;
}

export const randomWrite = (table, random) =>
  random.pick([
    () => insert(table, random),
    () => insert(table, random),
    () => update(table, random, false),
    () => update(table, random, false),
    () => update(table, random, false, "place"),
    () => update(table, random, true),
    () => `DELETE FROM ${table.name} ${someRows(table, random, 7)}`,
  ])();
