import { begin } from "./expectations.ts";
import { newPipe } from "./new-pipe.ts";

export const tenant = (name, seats = 1) =>
  `CREATE SCHEMA t_${name} CREATE TABLE projects (id int PRIMARY KEY, seats int NOT NULL, owner int NOT NULL);
   INSERT INTO t_${name}.projects VALUES (1, ${seats}, 7);`;

export const settingsWith = (override, more = {}) => ({
  tables: ["t_*.*", "public.*"],
  overrides: { "t_*.projects": override },
  ...more,
});

export async function saas(sql = tenant("a") + tenant("b", 2)) {
  const pipe = await newPipe(settingsWith({ union: "projects" }));
  await begin(pipe, sql);
  return pipe;
}

export const ROWS = "SELECT _schema, id, seats FROM projects ORDER BY ALL";
