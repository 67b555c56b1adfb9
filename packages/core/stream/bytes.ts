import { setFlagsFromString } from "node:v8";

/**
 * Buffers count against a limit that V8 derives from the size of its heap, which is small here. With the standard
 * growth, each segment or insert in flight sets off a full collection.
 */
export const allowForBuffers = (): void => setFlagsFromString("--heap-growing-percent=300");

export const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/**
 * Gives back the memory under large buffers, and so empties every view of it. The collector would get to it
 * late, and only by a full collection. Small buffers are spared, since they share their memory with others.
 */
export function free(buffers: Uint8Array[]): void {
  for (const { buffer } of buffers) if (buffer.byteLength >= 2 * Buffer.poolSize) (buffer as ArrayBuffer).transfer(0);
}
