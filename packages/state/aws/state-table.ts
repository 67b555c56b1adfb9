import { setTimeout as sleep } from "node:timers/promises";
import { CreateTableCommand, DynamoDBClient, waitUntilTableExists } from "@aws-sdk/client-dynamodb";
import {
  BatchGetCommand,
  BatchWriteCommand,
  type BatchWriteCommandInput,
  DynamoDBDocumentClient,
  GetCommand,
  paginateQuery,
  UpdateCommand,
} from "@aws-sdk/lib-dynamodb";
import { concurrently } from "../../common/concurrently.ts";
import { WalhouseError } from "../../common/errors.ts";
import { slicesOf } from "../../common/lists.ts";
import type { Claim, StateStore, StoredDocument } from "../stores.ts";
import { CLIENT_OPTIONS, call, type LocalEndpoint, named } from "./clients.ts";

type Item = Record<string, unknown>;
type WriteRequest = NonNullable<BatchWriteCommandInput["RequestItems"]>[string][number];

/** In seconds. Only the local stack makes a table this way. */
const ACTIVE_WAIT = { minDelay: 0.01, maxDelay: 0.5, maxWaitTime: 30 };
const BATCH_SIZES = { get: 100, write: 25 };
const PARALLEL_BATCHES = 4;
const THROTTLED_WAITS_MS = [50, 200, 800, 3000];

const claimValues = ({ holder, untilMs }: Claim): Item => ({ ":me": holder, ":until": untilMs });

function toDocument(item: Item | undefined): StoredDocument | undefined {
  const { stateFormat, head, bodyName = "", saves } = (item ?? {}) as Partial<StoredDocument> & Item;
  return head === undefined ? undefined : { format: Number(stateFormat), head, bodyName, saves: Number(saves) };
}

/**
 * DynamoDB may do only part of a batch, because it is throttling or because the answer is full. `send` returns the
 * rest, which is sent again. A large read takes many answers, so only a try that gets nothing done counts as throttled.
 */
function inBatches<Request>(
  requests: Request[],
  size: number,
  send: (batch: Request[]) => Promise<Request[]>,
): Promise<void> {
  return concurrently(slicesOf(requests, size), PARALLEL_BATCHES, async (batch) => {
    for (let rest = batch, stalls = 0; rest.length > 0; ) {
      const left = await send(rest);
      stalls = left.length < rest.length ? 0 : stalls + 1;
      if (stalls > THROTTLED_WAITS_MS.length)
        throw new WalhouseError("AWS_UNAVAILABLE", "DynamoDB keeps throttling the state table");
      if (stalls > 0) await sleep(THROTTLED_WAITS_MS[stalls - 1]);
      rest = left;
    }
  });
}

/** One pipe's items in the DynamoDB table. */
export class StateTable implements StateStore {
  readonly #tables: DynamoDBClient;
  readonly #client: DynamoDBDocumentClient;
  readonly #name: string;
  readonly #pipe: string;

  constructor(name: string, pipe: string, local?: LocalEndpoint) {
    // The document client changes the middleware for each command, and refuses a client that caches it.
    this.#tables = new DynamoDBClient({ ...CLIENT_OPTIONS, cacheMiddleware: false, ...local });
    this.#client = DynamoDBDocumentClient.from(this.#tables);
    this.#name = name;
    this.#pipe = pipe;
  }

  async read(id: string): Promise<StoredDocument | undefined> {
    const command = new GetCommand({ TableName: this.#name, Key: this.#key(id), ConsistentRead: true });
    return toDocument((await call("DynamoDB", this.#client.send(command))).Item);
  }

  async acquire(id: string, claim: Claim, nowMs: number): Promise<{ document?: StoredDocument } | "busy"> {
    const free = "attribute_not_exists(holder) OR holder = :me OR untilMs < :now";
    const item = await this.#update(id, "SET holder = :me, untilMs = :until", free, {
      ...claimValues(claim),
      ":now": nowMs,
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
        ":format": format,
        ":head": head,
        ":name": bodyName,
        ":saves": saves,
      },
    );
    return saved !== undefined;
  }

  async release(id: string, holder: string): Promise<void> {
    await this.#update(id, "REMOVE holder, untilMs", "holder = :me", { ":me": holder });
  }

  async getItems(ids: string[]): Promise<Map<string, Uint8Array>> {
    const found = new Map<string, Uint8Array>();
    const keys = ids.map((id) => this.#key(id));
    await inBatches(keys, BATCH_SIZES.get, async (Keys) => {
      const command = new BatchGetCommand({ RequestItems: { [this.#name]: { Keys, ConsistentRead: true } } });
      const { Responses, UnprocessedKeys } = await call("DynamoDB", this.#client.send(command));
      for (const { sk, bytes } of Responses?.[this.#name] ?? [])
        if (bytes instanceof Uint8Array) found.set(String(sk), bytes);
      return UnprocessedKeys?.[this.#name]?.Keys ?? [];
    });
    return found;
  }

  putItems(items: Map<string, Uint8Array>): Promise<void> {
    return this.#write([...items].map(([id, bytes]) => ({ PutRequest: { Item: { ...this.#key(id), bytes } } })));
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
        ExpressionAttributeValues: { ":pk": this.#pipe },
        ProjectionExpression: "sk",
        ConsistentRead: true,
      },
    );
    return (await call("DynamoDB", Array.fromAsync(pages)))
      .flatMap((page) => page.Items ?? [])
      .map((item) => String(item.sk));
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
    await call("DynamoDB", this.#tables.send(command)).catch((error: unknown) => {
      if (!named(error, "ResourceInUseException")) throw error;
    });
    // A new table is "not found" until it is active.
    await call("DynamoDB", waitUntilTableExists({ client: this.#tables, ...ACTIVE_WAIT }, { TableName: this.#name }));
  }

  close(): void {
    this.#tables.destroy();
  }

  #key(id: string): Item {
    return { pk: this.#pipe, sk: id };
  }

  /** Returns the item as updated, or undefined if the condition does not hold. */
  async #update(
    id: string,
    UpdateExpression: string,
    ConditionExpression: string,
    values: Item,
  ): Promise<Item | undefined> {
    const input = { TableName: this.#name, Key: this.#key(id), UpdateExpression, ConditionExpression };
    const command = new UpdateCommand({ ...input, ExpressionAttributeValues: values, ReturnValues: "ALL_NEW" });
    try {
      return (await call("DynamoDB", this.#client.send(command))).Attributes;
    } catch (error) {
      if (named(error, "ConditionalCheckFailedException")) return undefined;
      throw error;
    }
  }

  #write(requests: WriteRequest[]): Promise<void> {
    return inBatches(requests, BATCH_SIZES.write, async (batch) => {
      const command = new BatchWriteCommand({ RequestItems: { [this.#name]: batch } });
      return (await call("DynamoDB", this.#client.send(command))).UnprocessedItems?.[this.#name] ?? [];
    });
  }
}
