import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { FORMAT_1_RELEASE, unpackRelease } from "../support/release.ts";
import { linkedToFunction } from "./support/links.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { openProject } from "./support/project.ts";

const DEPLOY = { stage: "production", files: { "walhouse.json": { aws: { alarmEmail: "ops@example.com" } } } };

describe.skipIf(cannotGoOffline("the upgrade's tests"))(`a deploy over a stage of ${FORMAT_1_RELEASE}`, () => {
  const cleanUp = new DisposableStack();
  let before, after;
  beforeAll(async () => {
    const release = unpackRelease(FORMAT_1_RELEASE);
    cleanUp.defer(release.remove);
    [before, after] = await Promise.all(
      [release.dir, undefined].map(async (checkout) => {
        const project = await openProject(checkout);
        cleanUp.defer(project.close);
        return project.evaluate(DEPLOY);
      }),
    );
  });
  afterAll(() => cleanUp.dispose());

  const heirsOf = ({ urn }) => after.resources.filter((each) => each.urn === urn || each.formerUrns.includes(urn));
  const earlier = (pattern) => before.resources.filter(({ type }) => pattern.test(type));

  test("takes over every AWS resource, and the key that seals the links", () => {
    const real = earlier(/^(aws|random):/);
    expect(real.length).toBeGreaterThan(40);
    expect(real.filter((resource) => heirsOf(resource).length !== 1).map(({ urn }) => urn)).toEqual([]);
  });

  test("changes no input of the queue, the table or the bucket, and still retains them", () => {
    const stores = earlier(/:(Queue|Table|Bucket)$/).filter(({ type }) => type.startsWith("aws:"));
    expect(stores).toHaveLength(3);
    for (const store of stores) {
      const [heir] = heirsOf(store);
      // SST draws a new name on each run, and has Pulumi keep the first. The ARN and the URL follow from it.
      expect(heir.ignored).toEqual([store.type.endsWith("Bucket") ? "bucket" : "name"]);
      const inputs = ({ state }) => ({ ...state, [heir.ignored[0]]: "", arn: "", url: "" });
      expect(inputs(heir)).toEqual(inputs(store));
      expect(heir.retained).toBe(true);
    }
  });

  test("keeps the names of the alarms, the topic and the dashboard", () => {
    const nameOf = ({ state }) => state.name ?? state.dashboardName;
    const named = earlier(/^aws:.*:(MetricAlarm|Topic|Dashboard)$/);
    expect(named).not.toEqual([]);
    expect(named.flatMap(heirsOf).map(nameOf)).toEqual(named.map(nameOf));
  });

  test("reads the same secrets, and marks ClickHouse tables with the same owner", () => {
    const secrets = ({ resources }) => resources.filter(({ type }) => type === "sst:sst:Secret").map(({ id }) => id);
    expect(secrets(after).sort()).toEqual(secrets(before).sort());
    const { ServiceName, PostgresUrl, ClickhouseUrl } = before.functions["batch-sync"].build.links;
    expect(linkedToFunction(after.functions["batch-sync"])).toMatchObject({
      service: ServiceName.value,
      postgresUrl: PostgresUrl.value,
      clickhouseUrl: ClickhouseUrl.value,
    });
  });
});
