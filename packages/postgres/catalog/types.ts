import type { ValueType } from "../../engine/catalog/catalog.ts";
import type { Session } from "../connection/session.ts";

interface TypeRow {
  oid: number;
  base: string;
  domainOf: number;
  domainTypmod: number;
  element: number;
  delimiter: string;
  parts: number[];
  typeFingerprints: string[];
  labels: string[];
}

const TYPES = `
  SELECT t.oid, t.typbasetype AS "domainOf", t.typtypmod AS "domainTypmod", t.typdelim AS delimiter,
    CASE WHEN t.typtype = 'e' THEN 'enum' WHEN output.proname = 'hstore_out' THEN 'hstore'
         WHEN output.proname = 'citextout' THEN 'text' WHEN output.proname IN ('vector_out', 'halfvec_out') THEN 'vector'
         WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname::text ELSE 'other' END AS base,
    CASE WHEN output.proname = 'array_out' THEN t.typelem ELSE 0::oid END AS element,
    ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
          UNION SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid) ORDER BY 1) AS parts,
    ARRAY(SELECT oid || '@' || xmin || '=' || enumlabel FROM pg_enum WHERE enumtypid = t.oid
          UNION ALL SELECT t.oid || ':' || string_agg(attnum::text, ' ' ORDER BY attnum) FROM pg_attribute
            WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0
          ORDER BY 1) AS "typeFingerprints",
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid) AS labels
  FROM pg_type t JOIN pg_proc output ON output.oid = t.typoutput WHERE t.oid = ANY($1)`;

const madeOf = (row: TypeRow): number[] => [row.domainOf, row.element, ...row.parts].filter((oid) => oid !== 0);

/** The given types, and all that they are made of. */
export class Types {
  readonly #rows = new Map<number, TypeRow>();

  static async read(session: Session, oids: number[]): Promise<Types> {
    const types = new Types();
    for (let wanted = [...new Set(oids)]; wanted.length > 0; ) {
      const rows = await session.query<TypeRow>(TYPES, [wanted]);
      for (const row of rows) types.#rows.set(row.oid, row);
      wanted = [...new Set(rows.flatMap(madeOf))].filter((oid) => !types.#rows.has(oid));
    }
    return types;
  }

  valueType(oid: number, typmod: number): ValueType {
    const row = this.#rows.get(oid) as TypeRow;
    if (row.domainOf) return this.valueType(row.domainOf, row.domainTypmod);
    if (!row.element) return { base: row.base, typmod };
    const element = this.valueType(row.element, typmod);
    const { delimiter } = this.#rows.get(row.element) as TypeRow;
    // An array of a domain over an array prints each inner array as one quoted element.
    return element.delimiter ? { base: "other", typmod: -1, delimiter } : { ...element, delimiter };
  }

  labels(oid: number): string[] | undefined {
    const row = this.#rows.get(oid) as TypeRow;
    if (row.domainOf) return this.labels(row.domainOf);
    return row.base === "enum" ? row.labels : undefined;
  }

  typeFingerprints(oid: number): string[] {
    const row = this.#rows.get(oid) as TypeRow;
    return [...row.typeFingerprints, ...madeOf(row).flatMap((part) => this.typeFingerprints(part))];
  }
}
