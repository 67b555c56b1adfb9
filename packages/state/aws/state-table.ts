import { setTimeout as sleep } from "node:timers/promises";
import {
  type AttributeValue,
  BatchGetItemCommand,
  BatchWriteItemCommand,
  CreateTableCommand,
  DynamoDBClient,
  GetItemCommand,
  paginateQuery,
  UpdateItemCommand,
  type WriteRequest,
  waitUntilTableExists,
} from "@aws-sdk/client-dynamodb";
import { concurrently } from "../../common/concurrently.ts";
import { WalhouseError } from "../../common/errors.ts";
import type { Claim, StateStore, StoredDocument } from "../stores.ts";
import { CLIENT_OPTIONS, call, type LocalEndpoint, named } from "./clients.ts";

type Item = Record<string, AttributeValue>;

/** In seconds. Only the local stack makes a table this way. */
const ACTIVE_WAIT = { minDelay: 0.01, maxDelay: 0.5, maxWaitTime: 30 };
const BATCH_SIZES = { get: 100, write: 25 };
const PARALLEL_BATCHES = 4;
const THROTTLED_WAITS_MS = [0, 50, 200, 800, 3000];

const number = (value: number): AttributeValue => ({ N: String(value) });
const claimValues = ({ holder, untilMs }: Claim): Item => ({ ":me": { S: holder }, ":until": number(untilMs) });

function toDocument(item: Item | undefined): StoredDocument | undefined {
  if (item?.head?.S === undefined) return undefined;
  return {
    format: Number(item.stateFormat?.N),
    head: item.head.S,
    bodyName: item.bodyName?.S ?? "",
    saves: Number(item.saves?.N),
  };
}

/** DynamoDB may do only part of a batch. `send` returns the rest, which is sent again. */
function inBatches<Request>(
  requests: Request[],
  size: number,
  send: (batch: Request[]) => Promise<Request[]>,
): Promise<void> {
  const batches = Array.from({ length: Math.ceil(requests.length / size) }, (_, n) =>
    requests.slice(n * size, (n + 1) * size),
  );
  return concurrently(batches, PARALLEL_BATCHES, async (batch) => {
    let rest = await send(batch);
    for (const waitMs of THROTTLED_WAITS_MS) if (rest.length > 0) rest = await send(await sleep(waitMs, rest));
    if (rest.length > 0) throw new WalhouseError("AWS_UNAVAILABLE", "DynamoDB keeps throttling the state table");
  });
}

/** One pipe's items in the DynamoDB table. */
export class StateTable implements StateStore {
  readonly #client: DynamoDBClient;
  readonly #name: string;
  readonly #pipe: string;

  constructor(name: string, pipe: string, local?: LocalEndpoint) {
    this.#client = new DynamoDBClient({ ...CLIENT_OPTIONS, ...local });
    this.#name = name;
    this.#pipe = pipe;
  }

  async read(id: string): Promise<StoredDocument | undefined> {
    const command = new GetItemCommand({ TableName: this.#name, Key: this.#key(id), ConsistentRead: true });
    return toDocument((await call("DynamoDB", this.#client.send(command))).Item);
  }

  async acquire(id: string, claim: Claim, nowMs: number): Promise<{ document?: StoredDocument } | "busy"> {
    const free = "attribute_not_exists(holder) OR holder = :me OR untilMs < :now";
    const item = await this.#update(id, "SET holder = :me, untilMs = :until", free, {
      ...claimValues(claim),
      ":now": number(nowMs),
    });
    return item ? { document: toDocument(item) } : "busy";
  }

  async renew(id: string, claim: Claim): Promise<boolean> {
    return (await this.#update(id, "SET untilMs = :until", "holder = :me", claimValues(claim))) !== undefined;
  }

  async commit(id: string, claim: Claim, { format, head, bodyName, saves }: StoredDocument): Promise<boolean> {
    const saved = await this.#update(
      id,
      "SET stateFormat = :format, head = :head, bodyName = :name, saves = :saves, untilMs = :until",
      "holder = :me AND (attribute_not_exists(saves) OR saves <= :saves)",
      {
        ...claimValues(claim),
        ":format": number(format),
        ":head": { S: head },
        ":name": { S: bodyName },
        ":saves": number(saves),
      },
    );
    return saved !== undefined;
  }

  async release(id: string, holder: string): Promise<void> {
    await this.#update(id, "REMOVE holder, untilMs", "holder = :me", { ":me": { S: holder } });
  }

  async getItems(ids: string[]): Promise<Map<string, Uint8Array>> {
    const found = new Map<string, Uint8Array>();
    const keys = ids.map((id) => this.#key(id));
    await inBatches(keys, BATCH_SIZES.get, async (Keys) => {
      const command = new BatchGetItemCommand({ RequestItems: { [this.#name]: { Keys, ConsistentRead: true } } });
      const { Responses, UnprocessedKeys } = await call("DynamoDB", this.#client.send(command));
      for (const { sk, bytes } of Responses?.[this.#name] ?? []) if (sk?.S && bytes?.B) found.set(sk.S, bytes.B);
      return UnprocessedKeys?.[this.#name]?.Keys ?? [];
    });
    return found;
  }

  putItems(items: Map<string, Uint8Array>): Promise<void> {
    return this.#write([...items].map(([id, B]) => ({ PutRequest: { Item: { ...this.#key(id), bytes: { B } } } })));
  }

  delete(ids: string[]): Promise<void> {
    return this.#write(ids.map((id) => ({ DeleteRequest: { Key: this.#key(id) } })));
  }

  async ids(): Promise<string[]> {
    const pages = paginateQuery(
      { client: this.#client },
      {
        TableName: this.#name,
        KeyConditionExpression: "pk = :pk",
        ExpressionAttributeValues: { ":pk": { S: this.#pipe } },
        ProjectionExpression: "sk",
        ConsistentRead: true,
      },
    );
    return (await call("DynamoDB", Array.fromAsync(pages)))
      .flatMap((page) => page.Items ?? [])
      .flatMap((item) => item.sk?.S ?? []);
  }

  async create(): Promise<void> {
    const command = new CreateTableCommand({
      TableName: this.#name,
      BillingMode: "PAY_PER_REQUEST",
      AttributeDefinitions: [
        { AttributeName: "pk", AttributeType: "S" },
        { AttributeName: "sk", AttributeType: "S" },
      ],
      KeySchema: [
        { AttributeName: "pk", KeyType: "HASH" },
        { AttributeName: "sk", KeyType: "RANGE" },
      ],
    });
    await call("DynamoDB", this.#client.send(command)).catch((error: unknown) => {
      if (!named(error, "ResourceInUseException")) throw error;
    });
    // A new table is "not found" until it is active.
    await call("DynamoDB", waitUntilTableExists({ client: this.#client, ...ACTIVE_WAIT }, { TableName: this.#name }));
  }

  close(): void {
    this.#client.destroy();
  }

  #key(id: string): Item {
    return { pk: { S: this.#pipe }, sk: { S: id } };
  }

  /** Returns the item as updated, or undefined if the condition does not hold. */
  async #update(
    id: string,
    UpdateExpression: string,
    ConditionExpression: string,
    values: Item,
  ): Promise<Item | undefined> {
    const input = { TableName: this.#name, Key: this.#key(id), UpdateExpression, ConditionExpression };
    const command = new UpdateItemCommand({ ...input, ExpressionAttributeValues: values, ReturnValues: "ALL_NEW" });
    try {
      return (await call("DynamoDB", this.#client.send(command))).Attributes;
    } catch (error) {
      if (named(error, "ConditionalCheckFailedException")) return undefined;
      throw error;
    }
  }

  #write(requests: WriteRequest[]): Promise<void> {
    return inBatches(requests, BATCH_SIZES.write, async (batch) => {
      const command = new BatchWriteItemCommand({ RequestItems: { [this.#name]: batch } });
      return (await call("DynamoDB", this.#client.send(command))).UnprocessedItems?.[this.#name] ?? [];
    });
  }
}
