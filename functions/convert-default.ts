import middy from "@middy/core";
import { convertDefault, type DefaultRequest } from "../packages/clickhouse/ddl/default-literal.ts";
import type { ConvertedDefault } from "../packages/engine/table/alter-plan.ts";

export const handler = middy<DefaultRequest, ConvertedDefault>().handler(async (event) => convertDefault(event));
