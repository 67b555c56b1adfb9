import { setFlagsFromString } from "node:v8";

/**
 * Buffers count against a limit that V8 derives from the size of its heap, which is small here. With the standard
 * growth, each segment or insert in flight sets off a full collection. The flag holds for the whole process, so only
 * walhouse's own processes set it.
 */
export const growHeapFreely = (): void => setFlagsFromString("--heap-growing-percent=300");
