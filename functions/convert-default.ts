import middy from "@middy/core";
import { convertDefault, type DefaultRequest } from "../packages/clickhouse/default-literal.ts";
import type { ConvertedDefault } from "../packages/core/plan.ts";

export const handler = middy<DefaultRequest, ConvertedDefault>().handler(async (event) => convertDefault(event));
