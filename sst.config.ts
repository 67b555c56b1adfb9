// oxlint-disable-next-line typescript/triple-slash-reference -- SST declares its globals there, and forbids imports here.
/// <reference path="./.sst/platform/config.d.ts" />

export default $config({
  app({ stage }) {
    return { name: "walhouse", home: "aws", removal: stage === "production" ? "retain" : "remove" };
  },
  async run() {
    const { createStack } = await import("./packages/infra/stack.ts");
    return createStack();
  },
});
