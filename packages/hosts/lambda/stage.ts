// What a deploy and a removal ask of the poller. The slot lives in Postgres, where SST does not see it, and a slot that
// nobody reads fills the disk. The poller is the one part of a stage that is sure to reach it, from inside a VPC too.
import { orElse } from "../../common/errors.ts";
import { releaseSource } from "../../engine/capture/release.ts";
import type { Services } from "../../engine/extensions.ts";

/** The AWS provider adds `tf` to the input of an `aws.lambda.Invocation` at each step of that resource's life. */
export type StageEvent = { stage: "has-slot" } | { stage: "life"; tf: { action: "create" | "update" | "delete" } };

export interface StageResult {
  hasSlot?: boolean;
}

export const isStageEvent = (event: object | null): event is StageEvent => event !== null && "stage" in event;

/** An error makes the deploy or the removal fail. */
export async function answerStage(services: Services, event: StageEvent): Promise<StageResult> {
  if (event.stage === "has-slot") {
    const [checkpoint, control] = await Promise.all([services.state.poller.head(), services.state.control.head()]);
    return { hasSlot: checkpoint !== undefined && !control?.tornDown };
  }
  // A slot that another deployment has taken is kept from growing by its new reader.
  if (event.tf.action === "delete") await releaseSource(services).catch(orElse(undefined, "SLOT_TAKEN"));
  return {};
}
