import { inject, onTestFinished } from "vitest";
import { onEmbeddedStore, openPipe } from "./pipe.ts";

async function untilTestEnds(env, settings, tuning, databaseOptions) {
  const pipe = await openPipe(env, settings, tuning, databaseOptions);
  onTestFinished(() => pipe.close());
  return pipe;
}

/** A pipe on the run's shared stack, removed when the test ends. The embedded store takes half the time of the stand-ins. */
export const newPipe = (settings = {}, tuning = {}, databaseOptions = "") =>
  untilTestEnds(onEmbeddedStore(inject("stackEnv")), settings, tuning, databaseOptions);

/** The same, on the stand-ins for SQS, S3 and DynamoDB. */
export const newAwsPipe = (settings = {}, tuning = {}, databaseOptions = "") =>
  untilTestEnds(inject("stackEnv"), settings, tuning, databaseOptions);
