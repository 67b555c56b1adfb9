/** Part of a buffer. On the paths that take every row, it costs far less than a view does. */
export interface ByteRange {
  bytes: Buffer;
  start: number;
  end: number;
}

export const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/**
 * Gives back the memory under large buffers, and so empties every view of it. The collector would get to it
 * late, and only by a full collection. Small buffers are spared, since they share their memory with others.
 */
export function free(buffers: Uint8Array[]): void {
  for (const { buffer } of buffers) if (buffer.byteLength >= 2 * Buffer.poolSize) (buffer as ArrayBuffer).transfer(0);
}

/** Big-endian. On the paths that read every value, it spares the checks that Buffer's own method makes. */
export const int32At = (bytes: Uint8Array, at: number): number =>
  (bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!;
