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
  const key = table.columns.filter((column) => column.key || (table.keyless && column.name === "place"));
  return `WHERE hashtext(concat(${key.map(({ name }) => name).join()}, ${random.int(0, 99)})) % ${share} = 0`;
}

export function insert(table, random, { rows = random.int(1, 4), parts = partsOf(table) } = {}) {
  const isGiven = ({ key, notNull, name }) => key || notNull || name === "place" || random.chance(0.9);
  const columns = writable(table).filter(isGiven);
  const row = () => columns.map((column) => cell(column, random, parts));
  const copies = () => (table.keyless ? random.int(1, 3) : 1);
  const values = random.list(rows, rows, () => Array.from({ length: copies() }).fill(`(${row().join()})`)).flat();
  return `INSERT INTO ${table.name} (${columns.map(({ name }) => name).join()}) VALUES ${values.join()} ON CONFLICT DO NOTHING`;
}

function update(table, random, key, name) {
  const column = random.pick(writable(table).filter((each) => each.key === key && each.name === (name ?? each.name)));
  const value = column && cell(column, random, partsOf(table));
  return column && `UPDATE ${table.name} SET ${column.name} = ${value} ${someRows(table, random, key ? 9 : 4)}`;
}

/** Most writes to a table with no key are inserts, since any other hides a lost or doubled row under a reload. */
export function randomWrite(table, random) {
  if (table.keyless && random.chance(0.85)) return insert(table, random);
  return random.pick([
    () => insert(table, random),
    () => insert(table, random),
    () => update(table, random, false),
    () => update(table, random, false),
    () => update(table, random, false, "place"),
    () => update(table, random, true),
    () => `DELETE FROM ${table.name} ${someRows(table, random, 7)}`,
  ])();
}
