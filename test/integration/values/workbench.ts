import { randomUUID } from "node:crypto";
import pg from "pg";
import { afterAll, beforeAll, inject } from "vitest";
import { columnType, targetType } from "../../../packages/clickhouse/ddl/type-map.ts";
import { Block } from "../../../packages/clickhouse/encode/block.ts";
import { needsOf } from "../../../packages/clickhouse/encode/unfit.ts";
import { quoteName } from "../../../packages/clickhouse/quote.ts";
import { Target } from "../../../packages/clickhouse/target.ts";
import { keyColumns, type Layout, storedColumns } from "../../../packages/engine/table/layout.ts";
import { meetNeeds, withNeeds } from "../../../packages/engine/table/widening.ts";
import { comparisonOf, markNow } from "../../../packages/features/audit/compare/comparison.ts";
import { Types } from "../../../packages/postgres/catalog/types.ts";
import { Source } from "../../../packages/postgres/connection/source.ts";
import { verifyTable } from "../../../packages/tools/verify/verify.ts";
import { asUser, DATABASE_PREFIX } from "../../support/stack.ts";
import { TYPE_SETUP } from "./generators.ts";

export type TextRow = (string | null)[];

export function writeRow(block: Block, row: TextRow, version = 1, deleted = false) {
  for (const [i, text] of row.entries()) {
    // The neighbours would turn many values into others, if a writer read past its range.
    const bytes = Buffer.from(`-${text}0`);
    if (text === null) block.writers[i].writeNull();
    else block.writers[i].write(bytes, 1, bytes.length - 1);
  }
  const versionBytes = Buffer.alloc(16);
  versionBytes.writeUInt32LE(version);
  block.endRow(versionBytes, deleted);
}

/** The layout once it has been widened for these rows. */
export function widenedFor(layout: Layout, rows: TextRow[]): Layout {
  const block = new Block(layout);
  for (const row of rows) writeRow(block, row);
  const needs = layout.columns.map((column, i) => [column.attnum, needsOf(column, block.writers[i].unfit.outcomes)]);
  return meetNeeds(withNeeds(layout, Object.fromEntries(needs)));
}

/** Both databases with no pipeline between them: rows go straight through the encoder. */
class Workbench {
  postgres: Source;
  clickhouse: Target;
  private version = 0;

  async layoutOf(table: string, key: string[], types: Record<string, string> = {}): Promise<Layout> {
    const attributes = await this.postgres.query(
      "SELECT * FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
      [`public.${pg.escapeIdentifier(table)}`],
    );
    const known = await this.postgres.session((session) =>
      Types.read(
        session,
        attributes.map((a) => a.atttypid),
      ),
    );
    const columns = attributes.map(({ attnum, attname: name, atttypid: typeOid, atttypmod, attnotnull }) => {
      const source = known.valueType(typeOid, atttypmod);
      return {
        attnum,
        name,
        typeOid,
        source,
        target: targetType(source, types[name]),
        nullable: !attnotnull,
        dropped: false,
      };
    });
    return {
      columns,
      key: key.map((name) => columns.find((column) => column.name === name).attnum),
      metadataPrefix: "",
    };
  }

  async create(table: string, layout: Layout) {
    const columns = storedColumns(layout).map(
      (column) =>
        `${quoteName(column.name)} ${columnType(column)} ${column.earlier ? `DEFAULT ${column.earlier.literal}` : ""}`,
    );
    const key = keyColumns(layout).map(({ name }) => quoteName(name));
    await this.clickhouse.command(`
      CREATE OR REPLACE TABLE ${quoteName(table)} (${columns.join()}, _version UInt128, _is_deleted UInt8)
      ENGINE = ReplacingMergeTree(_version, _is_deleted) ORDER BY (${key.join()}) SETTINGS allow_nullable_key = 1`);
  }

  async insert(table: string, layout: Layout, rows: TextRow[], deleted = false) {
    const block = new Block(layout);
    this.version++;
    for (const row of rows) writeRow(block, row, this.version, deleted);
    await this.clickhouse.insert(`INSERT INTO ${quoteName(table)} FORMAT Native`, block.take());
    return block.writers.map((writer) => writer.unfit.count);
  }

  async read(table: string, layout: Layout, where = "true"): Promise<TextRow[]> {
    const texts = layout.columns
      .map(({ name }) => pg.escapeIdentifier(name))
      .map((name) => `CASE WHEN num_nulls(${name}) = 0 THEN concat(${name}) COLLATE "C" END`);
    const sql = `SELECT ARRAY[${texts.join()}] AS texts FROM public.${pg.escapeIdentifier(table)} WHERE ${where}`;
    return (await this.postgres.query(sql)).map((row) => row.texts);
  }

  /** Copies a Postgres table, and returns its layout. */
  async mirror(table: string, key = ["id"], types: Record<string, string> = {}) {
    const narrow = await this.layoutOf(table, key, types);
    const rows = await this.read(table, narrow);
    const layout = widenedFor(narrow, rows);
    await this.create(table, layout);
    await this.insert(table, layout, rows);
    return layout;
  }

  async verify(table: string, layout: Layout, { clickhouse = (sql) => this.clickhouse.query(sql), ...more } = {}) {
    const query = (sql, values) => this.postgres.query(sql, values);
    const name = `public.${pg.escapeIdentifier(table)}`;
    const [{ oid, kind }] = await query("SELECT oid, relkind AS kind FROM pg_class WHERE oid = $1::regclass", [name]);
    return verifyTable({
      comparison: comparisonOf({
        postgres: (read) => read({ query, oid, from: `${kind === "p" ? "" : "ONLY "}${name}`, filter: "true" }),
        clickhouse,
        now: () => markNow(this.postgres, 0),
        name: table,
        layout,
        retained: [],
        epoch: 0,
      }),
      catchUp: async () => {},
      progress: () => {},
      ...more,
    });
  }
}

/** A database on each side for the tests of one file. */
export function useWorkbench(): Workbench {
  const bench = new Workbench();
  const { WALHOUSE_POSTGRES_URL: postgresUrl, WALHOUSE_CLICKHOUSE_URL: clickhouseUrl } = inject("stackEnv");
  const name = `${DATABASE_PREFIX}values_${randomUUID().slice(0, 8)}`;
  const inDatabase = (url: string) => Object.assign(new URL(url), { pathname: `/${name}` }).href;
  const admin = { postgres: new Source(postgresUrl), clickhouse: new Target(clickhouseUrl) };

  beforeAll(async () => {
    await admin.postgres.query(`CREATE DATABASE ${name}`);
    await admin.clickhouse.command(`CREATE DATABASE ${name}`);
    bench.postgres = new Source(inDatabase(postgresUrl));
    bench.clickhouse = new Target(asUser(inDatabase(clickhouseUrl)));
    await bench.postgres.query(TYPE_SETUP);
  });
  afterAll(async () => {
    await Promise.all([bench.postgres.close(), bench.clickhouse.close()]);
    await admin.postgres.query(`DROP DATABASE ${name} WITH (FORCE)`);
    await admin.clickhouse.command(`DROP DATABASE ${name}`);
    await Promise.all([admin.postgres.close(), admin.clickhouse.close()]);
  });
  return bench;
}
