const PURGE_MS = 60_000;

const isHidden = (message) => message.hiddenUntilMs > Date.now();

/**
 * An SQS FIFO group at its least convenient: up to ten messages at a time, deletes that do not stick, late repeats,
 * receipts that lapse with the visibility timeout, and a purge that takes later messages too.
 */
export class Fifo {
  largestReceive = 0;
  repeats = 0;
  #messages = [];
  #count = 0;
  #echo;
  #purgingUntilMs = 0;

  get depth() {
    return this.#messages.length;
  }

  /** Every visibility timeout runs out. */
  lapse() {
    for (const message of this.#messages) message.hiddenUntilMs = 0;
  }

  /** Answers an SQS command, or returns undefined for one that it leaves to the real client. */
  answer({ constructor: { name }, input }) {
    const named = (message) =>
      isHidden(message) && input.Entries.some((entry) => entry.ReceiptHandle === message.ReceiptHandle);
    switch (name) {
      case "SendMessageCommand":
        return this.#send(input.MessageBody);
      case "ReceiveMessageCommand":
        return this.#receive(input);
      case "DeleteMessageBatchCommand":
        for (const message of this.#messages.filter(named))
          Object.assign(message, { hiddenUntilMs: 0, lives: message.lives - 1 });
        this.#messages = this.#messages.filter((message) => message.lives > 0);
        return {};
      case "ChangeMessageVisibilityBatchCommand":
        for (const message of this.#messages.filter(named))
          message.hiddenUntilMs = Date.now() + input.Entries[0].VisibilityTimeout * 1000;
        return {};
      case "PurgeQueueCommand":
        [this.#messages, this.#purgingUntilMs] = [[], Date.now() + PURGE_MS];
        return {};
      default:
        return undefined;
    }
  }

  #send(Body) {
    if (Date.now() < this.#purgingUntilMs) return {};
    const turn = this.#count++ % 5;
    this.#messages.push({ Body, lives: turn === 1 ? 2 : 1 });
    if (turn === 0) this.#echo = Body;
    if (turn === 4 && this.#echo) this.#messages.push({ Body: this.#echo, lives: 1, seen: true });
    return {};
  }

  #receive({ MaxNumberOfMessages: limit, VisibilityTimeout }) {
    const batch = this.#messages.some(isHidden) ? [] : this.#messages.slice(0, limit);
    this.largestReceive = Math.max(this.largestReceive, batch.length);
    this.repeats += batch.filter((message) => message.seen).length;
    for (const message of batch)
      Object.assign(message, {
        hiddenUntilMs: Date.now() + VisibilityTimeout * 1000,
        seen: true,
        ReceiptHandle: crypto.randomUUID(),
      });
    return { Messages: batch.map(({ Body, ReceiptHandle }) => ({ Body, ReceiptHandle })) };
  }
}
