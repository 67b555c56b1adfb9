import { inject, onTestFinished } from "vitest";
import { openPipe } from "./pipe.ts";

/** A pipe on the run's shared stack, removed when the test ends. */
export async function newPipe(settings = {}, tuning = {}, databaseOptions = "") {
  const pipe = await openPipe(inject("stackEnv"), settings, tuning, databaseOptions);
  onTestFinished(() => pipe.close());
  return pipe;
}
