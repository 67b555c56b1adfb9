import { type Finding, problemFinding, readFix, someNames } from "../../common/finding.ts";
import type { LeftOut } from "../../engine/catalog/catalog.ts";
import { isPattern } from "../../settings/table-names.ts";

/** For an entry of the `tables` setting that selects nothing. A pattern may be meant for tables that come later. */
export const unmatchedFinding = (entry: string): Finding =>
  problemFinding(
    { code: "TABLE_MISSING", message: `"${entry}" in \`tables\` matches no table (names are case-sensitive)` },
    isPattern(entry) ? "warning" : "error",
  );

const MOST_LISTED_APART = 3;

/** Many tables that are left out for one reason, and that SQL can mend, make one finding. */
export function leftOutFindings(leftOut: LeftOut[]): Finding[] {
  const lasting = leftOut.filter(({ transient }) => !transient);
  return [...Map.groupBy(lasting, ({ reason }) => reason)].flatMap(([reason, tables]): Finding[] => {
    if (tables.length <= MOST_LISTED_APART || tables.some(({ fix }) => !readFix(fix).sql))
      return tables.map(({ table, fix, notATable }) => ({
        level: notATable ? "error" : "warning",
        message: `${table} is left out: ${reason}`,
        ...readFix(fix),
      }));
    return [
      {
        level: "warning",
        message: `Each of ${someNames(tables.map(({ table }) => table))} is left out: ${reason}`,
        fix: "Run the statements that `walhouse check --sql` prints.",
        sql: [...new Set(tables.map(({ fix }) => fix))].join("\n"),
      },
    ];
  });
}
