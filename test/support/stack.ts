// In the tests, walhouse connects to ClickHouse as a user who has only the grants that `check` prints, so each test
// also shows that they are enough. A stack's own URL is the administrator's, for the tests' checks and sabotage.
import { grantsOn, HISTORY_GRANT, UNION_GRANT } from "../../packages/clickhouse/preflight.ts";
import { startStack } from "../../packages/dev/stack.ts";

/** The local ClickHouse reads its users once, on starting. So the grants are on every database whose name starts so. */
export const DATABASE_PREFIX = "t";

const TABLES = `${DATABASE_PREFIX}*.*`;
const password = "s3cret@ClickHouse";

const USERS = {
  walhouse_pipe: {
    password,
    grants: [...grantsOn(TABLES).map(({ privileges }) => privileges), UNION_GRANT, HISTORY_GRANT],
  },
  walhouse_reader: { password, grants: [`SELECT ON ${TABLES}`] },
};

export const asUser = (url, username = "walhouse_pipe") => Object.assign(new URL(url), { username, password }).href;

/** The local stack with those users. Its ClickHouse also asks for a grant on table engines, as some servers do. */
export function startTestStack(options, pipeProfile = {}) {
  const users = { ...USERS, walhouse_pipe: { ...USERS.walhouse_pipe, profile: pipeProfile } };
  return startStack({ ...options, clickhouse: { users, accessControl: { table_engines_require_grant: true } } });
}

/** The statements that give a full server the same users. */
export const createUsersSql = () =>
  Object.entries(USERS).flatMap(([name, { grants }]) => [
    `CREATE USER OR REPLACE ${name} IDENTIFIED BY '${password}'`,
    ...grants.map((grant) => `GRANT ${grant} TO ${name}`),
  ]);
