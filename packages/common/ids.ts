import { randomBytes } from "node:crypto";

/** For fences, jobs, lease holders and stored objects. */
export const newId = (): string => randomBytes(8).toString("hex");
