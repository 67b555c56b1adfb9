import {
  type AttributeValue,
  CreateTableCommand,
  DeleteItemCommand,
  DynamoDBClient,
  GetItemCommand,
  PutItemCommand,
  paginateQuery,
  UpdateItemCommand,
  waitUntilTableExists,
} from "@aws-sdk/client-dynamodb";
import { CLIENT_OPTIONS, call, type LocalEndpoint, named } from "../../aws/clients.ts";

export type Item = Record<string, AttributeValue>;

/** In seconds. Only the local stack makes a table this way. */
const ACTIVE_WAIT = { minDelay: 0.01, maxDelay: 0.5, maxWaitTime: 30 };

/** One pipe's items in the state table. Every read is consistent, and every write touches one item. */
export class StateTable {
  readonly #client: DynamoDBClient;
  readonly #name: string;
  readonly #pipe: string;

  constructor(name: string, pipe: string, local?: LocalEndpoint) {
    this.#client = new DynamoDBClient({ ...CLIENT_OPTIONS, ...local });
    this.#name = name;
    this.#pipe = pipe;
  }

  #at(id: string): { TableName: string; Key: Item } {
    return { TableName: this.#name, Key: { pk: { S: this.#pipe }, sk: { S: id } } };
  }

  async get(id: string): Promise<Item | undefined> {
    return (await call("DynamoDB", this.#client.send(new GetItemCommand({ ...this.#at(id), ConsistentRead: true }))))
      .Item;
  }

  async put(id: string, item: Item): Promise<void> {
    const { TableName, Key } = this.#at(id);
    await call("DynamoDB", this.#client.send(new PutItemCommand({ TableName, Item: { ...Key, ...item } })));
  }

  /** Returns the item as updated, or undefined if the condition does not hold. */
  async update(
    id: string,
    UpdateExpression: string,
    ConditionExpression: string,
    values: Item,
  ): Promise<Item | undefined> {
    const input = { ...this.#at(id), UpdateExpression, ConditionExpression, ExpressionAttributeValues: values };
    try {
      return (await call("DynamoDB", this.#client.send(new UpdateItemCommand({ ...input, ReturnValues: "ALL_NEW" }))))
        .Attributes;
    } catch (error) {
      if (named(error, "ConditionalCheckFailedException")) return undefined;
      throw error;
    }
  }

  async delete(id: string): Promise<void> {
    await call("DynamoDB", this.#client.send(new DeleteItemCommand(this.#at(id))));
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
}
