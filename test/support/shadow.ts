import { postgres } from "./pipe.ts";

/** An empty database beside the pipe's own. */
export async function lendShadow(pipe) {
  const name = `${pipe.name}_shadow`;
  await pipe.postgres(`CREATE DATABASE ${name}`);
  const url = Object.assign(new URL(pipe.env.WALHOUSE_POSTGRES_URL), { pathname: `/${name}` }).href;
  return {
    url,
    query: (sql) => postgres(url, sql),
    [Symbol.asyncDispose]: () => pipe.postgres(`DROP DATABASE ${name} WITH (FORCE)`),
  };
}

export const effectsOf = ({ refusal, tables }) =>
  refusal ? ["refused"] : tables.map(({ table, effect }) => `${table} ${effect}`);
