// oxlint-disable-next-line typescript/triple-slash-reference -- SST declares its globals there, and forbids imports here.
/// <reference path="./.sst/platform/config.d.ts" />

// A user's app. install.test.ts type-checks it and evaluates it against the installed package.
export default $config({
  app: () => ({ name: "shop", home: "aws" }),
  async run() {
    const { Walhouse } = await import("walhouse/sst");
    const urls = { postgresUrl: new sst.Secret("PostgresUrl"), clickhouseUrl: new sst.Secret("ClickhouseUrl").value };
    const vpc = new sst.aws.Vpc("Network");
    new sst.aws.Queue("Changes");

    const analytics = new Walhouse("Analytics", { ...urls, tables: ["public.*"], vpc });
    new Walhouse("Audit", {
      ...urls,
      tables: [$interpolate`${$app.stage}.log`],
      syncInterval: $output(5),
      overrides: { "live.log": { exclude: $output(["address"]) } },
      vpc: { subnets: vpc.privateSubnets, securityGroups: [vpc.nodes.securityGroup.id] },
    });

    // @ts-expect-error The settings have types.
    const _mistyped = () => new Walhouse("Mistyped", { ...urls, truncate: $output(1) });
    // @ts-expect-error Both URLs are required.
    const _incomplete = () => new Walhouse("Incomplete", { postgresUrl: "" });
    return { dashboard: analytics.dashboard };
  },
});
