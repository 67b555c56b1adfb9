import { expect, test } from "vitest";
import { WalhouseError } from "../../packages/common/errors.ts";
import { expectSame } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";

const TOTALS = "SELECT count(*), sum(id) FROM (SELECT id FROM a UNION ALL SELECT id FROM b) rows";

/** `around` gets each further invocation, with the number of those that are running, itself included. */
async function copying(copyConnections, around) {
  const pipe = await newPipe({ copyConnections }, { chunkBytes: 8192 });
  for (const name of ["a", "b"])
    await pipe.postgres(
      `CREATE TABLE ${name} (id int PRIMARY KEY); INSERT INTO ${name} SELECT generate_series(1, 4000)`,
    );
  const callWorker = pipe.host.callWorker.bind(pipe.host);
  const calls = [];
  let running = 0;
  pipe.host.callWorker = async (name, event) => {
    calls.push({ ...event, running: ++running });
    try {
      return await around(calls.at(-1), () => callWorker(name, JSON.parse(JSON.stringify(event))));
    } finally {
      running--;
    }
  };
  await pipe.setup();
  await expectSame(pipe, TOTALS);
  return { pipe, calls };
}

test("invocations share the chunks of several tables, up to copyConnections", async () => {
  const { pipe, calls } = await copying(4, (_, proceed) => proceed());
  expect(Math.max(...calls.map(({ running }) => running))).toBe(3);
  expect(new Set(calls.map(({ order }) => order.oid)).size).toBe(2);
  expect(pipe.metrics.Rows).toBe(8000);
});

test("a worker that dies loses only its chunk", async () => {
  let deaths = 2;
  const { pipe } = await copying(4, async (_, proceed) => {
    const report = await proceed();
    if (deaths-- > 0) throw new WalhouseError("AWS_UNAVAILABLE", "The copy function failed");
    return report;
  });
  expect(pipe.metrics.Rows).toBe(8000);
  expect(pipe.logs.filter(({ level }) => level === "warn").map(({ message }) => message)).toEqual(
    Array(2).fill(expect.stringMatching(/worker was lost/)),
  );
});

test.for([20, 10])("in an account with ten invocations, %i connections leave room for the stream", async (wanted) => {
  const { calls } = await copying(wanted, ({ running }, proceed) => (running > 9 ? "throttled" : proceed()));
  const afterLastThrottle = calls.slice(calls.findLastIndex(({ running }) => running > 9) + 1);
  expect(calls.some(({ running }) => running > 9)).toBe(true);
  // Five lanes, a probe, and a lane that had just ended when the throttle came.
  expect(Math.max(...afterLastThrottle.map(({ running }) => running))).toBeLessThanOrEqual(7);
});

test("with no other invocation to be had, the copy still ends, and status gives its pace meanwhile", async () => {
  const pipe = await newPipe({}, { chunkBytes: 8192 });
  await pipe.postgres("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 2000)");
  pipe.host.callWorker = async () => "throttled";
  const { target } = pipe.host.services;
  const [insert, seen] = [target.insert.bind(target), []];
  target.insert = async (...args) => {
    seen.push((await pipe.table("public.a")).copy);
    return insert(...args);
  };
  await pipe.setup();
  await expectSame(pipe, "SELECT count(*) FROM a");
  expect(seen.at(-1)).toMatchObject({
    rowsPerSecond: expect.toSatisfy((rate) => rate > 0),
    secondsLeft: expect.any(Number),
  });
});

test("a copy makes do with the connections that Postgres has left", async () => {
  const pipe = await newPipe({ copyConnections: 8 }, { chunkBytes: 8192 });
  const role = `${pipe.name}_few`;
  await pipe.postgres(`CREATE ROLE ${role} LOGIN REPLICATION PASSWORD 'few' CONNECTION LIMIT 5;
    CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 20000);
    ALTER TABLE a OWNER TO ${role}; GRANT CREATE ON DATABASE ${pipe.name} TO ${role}`);
  const login = { username: role, password: "few" };
  pipe.env.WALHOUSE_POSTGRES_URL = Object.assign(new URL(pipe.env.WALHOUSE_POSTGRES_URL), login).href;
  pipe.configure({ copyConnections: 8 });
  await pipe.setup();
  await expectSame(pipe, "SELECT count(*), sum(id) FROM a");
  const warnings = pipe.logs.filter(({ level }) => level === "warn").map(({ message }) => message);
  expect(warnings[0]).toMatch(/no connection to spare/);
});
