import type { Finding } from "../../common/finding.ts";
import { printable, printableSql } from "../../common/printable.ts";
import type { Preflight } from "./check.ts";

/** What `check --json` prints. Every key is always there. */
export interface CheckReport {
  ready: boolean;
  findings: {
    side: keyof Preflight;
    level: Finding["level"];
    message: string;
    fix: string | null;
    sql: string | null;
  }[];
}

export function checkReport(preflight: Preflight): CheckReport {
  const findings = (["postgres", "clickhouse"] as const).flatMap((side) =>
    preflight[side].map(({ level, message, fix, sql }) => ({
      side,
      level,
      message,
      fix: fix ?? null,
      sql: sql ?? null,
    })),
  );
  return { ready: findings.every(({ level }) => level !== "error"), findings };
}

const comment = (text: string): string => `-- ${printable(text)}`;

/** A script for psql. Whatever cannot run there, which includes all SQL for ClickHouse, is a comment. */
export function fixScript({ findings }: CheckReport): string {
  const written = new Set<string>();
  const blocks = findings.flatMap(({ side, level, message, fix, sql }) => {
    if (level === "ok") return [];
    const lines = [comment(`${level}: ${message}`)];
    if (side === "postgres" && sql) {
      if (fix?.startsWith(`${sql} -- `)) lines.push(comment(`(${fix.slice(sql.length + 4)})`));
      lines.push(written.has(sql) ? comment("Mended above.") : printableSql(sql));
      written.add(sql);
    } else if (fix) lines.push(comment(`${sql ? "Run on ClickHouse" : "Fix"}: ${fix}`));
    return [lines.join("\n")];
  });
  return blocks.join("\n\n") || comment("Nothing to fix.");
}
