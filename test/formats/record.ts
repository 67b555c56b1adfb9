// Prints a pipe as this release stores it, caught with a paused table, a queued segment and a migration not yet applied.
// Run it when a format gets a new version, and keep every older recording.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { clickhouseText, openPipe } from "../support/pipe.ts";
import { startTestStack } from "../support/stack.ts";

const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-record-"));
const stack = await startTestStack({ dir });
const pipe = await openPipe(stack.env, { name: "recorded" });
const { state, queue, blobs } = pipe.host.services.stores;

await pipe.postgres(`CREATE TABLE pets (id int PRIMARY KEY, name text, born date); INSERT INTO pets VALUES (1, 'a', '2020-01-02'), (2, 'b', NULL);
  CREATE TABLE held (id int PRIMARY KEY)`);
await pipe.setup();
await pipe.clickhouse("ALTER TABLE held__versions ADD CONSTRAINT none CHECK id < 0");
await pipe.postgres("INSERT INTO held VALUES (7)");
await pipe.sync().catch(() => {});
await pipe.clickhouse("ALTER TABLE held__versions DROP CONSTRAINT none");
await pipe.postgres(`DELETE FROM pets WHERE id = 2; INSERT INTO pets VALUES (3, 'c', NULL); ALTER TABLE pets RENAME name TO nick;
  ALTER TABLE pets ADD legs int DEFAULT 4; INSERT INTO pets VALUES (4, 'd', NULL, 2)`);
pipe.host.triggers = false;
await pipe.host.call("poller", { trigger: "request" });

const recording = { items: {}, objects: {}, messages: [], statements: [] };
for (const id of await state.ids()) {
  const bytes = (await state.getItems([id])).get(id);
  recording.items[id] = bytes ? { base64: Buffer.from(bytes).toString("base64") } : await state.read(id);
}
for (const key of await blobs.list("parked/", "parked/"))
  recording.objects[key] = (await blobs.get(key)).toString("base64");
for (let got = await queue.receive(60); got.length > 0; got = await queue.receive(60)) {
  recording.messages.push(...got.map((message) => message.body));
  await queue.delete(got);
}
for (const [name, uuid, create] of await pipe.clickhouse(
  "SELECT name, uuid, create_table_query FROM system.tables WHERE database = currentDatabase()",
)) {
  const rows = await clickhouseText(pipe.clickhouseUrl, `SELECT * FROM ${name} FORMAT Values`);
  recording.statements.push(
    create.replace(`${pipe.name}.${name}`, `${name} UUID '${uuid}'`),
    ...(rows ? [`INSERT INTO ${name} VALUES ${rows}`] : []),
  );
}
console.log(JSON.stringify(recording, null, 2));

await pipe.close();
await stack.stop();
fs.rmSync(dir, { recursive: true });
