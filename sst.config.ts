// oxlint-disable-next-line typescript/triple-slash-reference -- SST declares its globals there, and forbids imports here.
/// <reference path="./.sst/platform/config.d.ts" />

export default $config({
  app({ stage }) {
    return { name: "walhouse", home: "aws", removal: stage === "production" ? "retain" : "remove" };
  },
  async run() {
    const { Walhouse } = await import("./packages/hosts/sst/walhouse.ts");
    const { loadSettingsFile } = await import("./packages/hosts/sst/configuration.ts");
    const { hashesColumns } = await import("./packages/settings/overrides.ts");
    const settings = loadSettingsFile();
    const { dashboard, alarmTopic } = new Walhouse("Walhouse", {
      ...settings,
      postgresUrl: new sst.Secret("PostgresUrl"),
      clickhouseUrl: new sst.Secret("ClickhouseUrl"),
      // A secret that is declared must be set.
      hashKey: hashesColumns(settings) ? new sst.Secret("HashKey") : undefined,
      standalone: true,
    });
    return { dashboard, alarmTopic };
  },
});
