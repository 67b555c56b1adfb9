// From a FIFO queue, SQS returns as many messages of a group as it can, and fauxqs only one. So batch-sync would make
// more and smaller inserts here than on AWS. fauxqs has no option for it, and its version is pinned.

/** The parts of fauxqs's queue that are used here. */
interface Queue {
  /** By group, the messages that are visible, and how many are not. */
  fifoMessages: Map<string, { sequenceNumber: string }[]>;
  fifoLockedGroups: Map<string, number>;
  /** Makes visible the messages whose time in hiding has run out. */
  processTimers(): void;
  dequeue: (this: Queue, most: number, hideSeconds?: number) => unknown[];
}

/** It takes a queue to have one group, as walhouse's has. */
export async function receiveFifoInBatches(): Promise<void> {
  const file = new URL("sqs/sqsStore.js", import.meta.resolve("fauxqs"));
  const { prototype }: { prototype: Queue } = (await import(file.href)).SqsQueue;
  const { dequeue } = prototype;
  prototype.dequeue = function (most, hideSeconds) {
    this.processTimers();
    const [group, visible] = this.fifoMessages.entries().next().value ?? [];
    if (group === undefined || !visible || this.fifoLockedGroups.has(group))
      return dequeue.call(this, most, hideSeconds);
    // Each message that comes back is put in front, which reverses a batch.
    visible.sort((a, b) => Number(a.sequenceNumber) - Number(b.sequenceNumber));
    // A message that is not hidden at all would be taken again and again.
    if (hideSeconds === 0) return dequeue.call(this, most, hideSeconds);
    const taken = visible.slice(0, most).flatMap(() => {
      this.fifoLockedGroups.delete(group);
      return dequeue.call(this, 1, hideSeconds);
    });
    this.fifoLockedGroups.set(group, taken.length);
    return taken;
  };
}
