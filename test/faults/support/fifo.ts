/** An SQS FIFO group at its least convenient: up to ten messages at a time, deletes that do not stick, late repeats. */
export class Fifo {
  largestReceive = 0;
  repeats = 0;
  #messages = [];
  #count = 0;
  #echo;

  /** Every visibility timeout runs out. */
  lapse() {
    for (const message of this.#messages) message.hidden = false;
  }

  /** Answers an SQS command, or returns undefined for one that it leaves to the real client. */
  answer({ constructor: { name }, input }) {
    const named = (message) => input.Entries.some((entry) => entry.ReceiptHandle === message.ReceiptHandle);
    switch (name) {
      case "SendMessageCommand":
        return this.#send(input.MessageBody);
      case "ReceiveMessageCommand":
        return this.#receive(input.MaxNumberOfMessages);
      case "DeleteMessageBatchCommand":
        for (const message of this.#messages.filter(named)) message.hidden = false;
        this.#messages = this.#messages.filter((message) => !named(message) || message.lives-- > 1);
        return {};
      case "ChangeMessageVisibilityBatchCommand":
        for (const message of this.#messages.filter(named)) message.hidden = input.Entries[0].VisibilityTimeout > 0;
        return {};
      default:
        return undefined;
    }
  }

  #send(Body) {
    const turn = this.#count++ % 5;
    this.#messages.push({ Body, lives: turn === 1 ? 2 : 1 });
    if (turn === 0) this.#echo = Body;
    if (turn === 4 && this.#echo) this.#messages.push({ Body: this.#echo, lives: 1, seen: true });
    return {};
  }

  #receive(limit) {
    const batch = this.#messages.some((message) => message.hidden) ? [] : this.#messages.slice(0, limit);
    this.largestReceive = Math.max(this.largestReceive, batch.length);
    this.repeats += batch.filter((message) => message.seen).length;
    for (const message of batch)
      Object.assign(message, { hidden: true, seen: true, ReceiptHandle: crypto.randomUUID() });
    return { Messages: batch.map(({ Body, ReceiptHandle }) => ({ Body, ReceiptHandle })) };
  }
}
