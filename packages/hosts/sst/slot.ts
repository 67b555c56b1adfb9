// Keeps a stage from leaving its slot unread, which would fill the disk of Postgres. packages/hosts/lambda/stage.ts is
// the other end.
import type { Scope } from "./scope.ts";

/**
 * Under `sst dev`, a pipe that has no slot stays off, so that a personal stage makes none. One that has a slot was
 * deployed before, and must go on reading it.
 */
export function enabledByDefault({ name, parent }: Scope, poller: sst.aws.Function): $util.Input<boolean> {
  if (!$dev) return true;
  const question = { functionName: poller.name, input: JSON.stringify({ stage: "has-slot" }) };
  return aws.lambda.getInvocationOutput(question, { parent }).result.apply((answer) => {
    const { hasSlot = true }: { hasSlot?: boolean } = JSON.parse(answer);
    console.warn(
      hasSlot
        ? `Walhouse "${name}" has a slot, so it goes on running in AWS under \`sst dev\`, and after it.`
        : `Walhouse "${name}" is switched off under \`sst dev\`. Set \`enabled: true\` to have it run.`,
    );
    return hasSlot;
  });
}

/**
 * Deleting this resource has the poller drop the slot. It is made last and depends on all the others, so it is deleted
 * first, and if the slot cannot be dropped the pipe stays whole, alarms included.
 *
 * Replacing it would drop the slot too. Its id and its function must therefore stay the same in later releases.
 */
export function dropSlotOnRemoval({ child, children }: Scope, poller: sst.aws.Function): void {
  child(
    aws.lambda.Invocation,
    "Slot",
    { functionName: poller.name, input: JSON.stringify({ stage: "life" }), lifecycleScope: "CRUD" },
    { dependsOn: [...children] },
  );
}
