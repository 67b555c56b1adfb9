// What both implementations of the stores must do.
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import { describe, expect, inject, onTestFinished, test, vi } from "vitest";
import { ORIGIN } from "../../../packages/engine/stream/position.ts";
import { newTableState } from "../../../packages/engine/table/table-state.ts";
import { allEntries } from "../../../packages/state/document.ts";
import { openStores } from "../../../packages/state/open-stores.ts";
import { PipeState } from "../../../packages/state/pipe-state.ts";
import { ITEM_BYTES } from "../../../packages/state/stores.ts";

const ENVIRONMENTS = {
  aws: () => inject("stackEnv"),
  embedded() {
    const dir = fs.mkdtempSync(`${os.tmpdir()}/walhouse-stores-`);
    onTestFinished(() => fs.rmSync(dir, { recursive: true }));
    return { WALHOUSE_STATE_DIR: dir };
  },
};

const claim = (holder, untilMs = 1000) => ({ holder, untilMs });
const stored = (head, saves) => ({ format: 2, head, bodyName: "", saves });
const bodiesOf = (messages) => messages.map(({ body }) => body);

const HEAD = { cursor: ORIGIN, timeMs: 0, busy: false, copying: false, pausedTables: 0, refreshesNeeded: 0 };
const replica = (oid, name = `t${oid}`) =>
  newTableState(
    { oid, schema: "public", mode: "key", name, partitioned: false, targetName: name },
    { kind: "current" },
  );
const changes = (...entries) => ({ overview: { revision: ORIGIN, reserved: [] }, entries: new Map(entries) });

describe.each(Object.keys(ENVIRONMENTS))("the %s stores", (kind) => {
  /** Returns a function that opens one pipe's stores anew, as another process would. */
  function newStores() {
    const [name, env] = [`s${randomBytes(6).toString("hex")}`, ENVIRONMENTS[kind]()];
    return () => {
      const stores = openStores(name, env);
      onTestFinished(() => stores.close());
      return stores;
    };
  }

  async function provided() {
    const open = newStores();
    await open().provide();
    return { ...open(), open };
  }

  test("read many large items at once, which takes DynamoDB many answers", async () => {
    const { state } = await provided();
    const items = new Map(Array.from({ length: 40 }, (_, n) => [`item ${n}`, Buffer.alloc(ITEM_BYTES, n)]));
    await state.putItems(items);
    const found = await state.getItems([...items.keys()]);
    expect([...items].filter(([id, bytes]) => !bytes.equals(found.get(id)))).toEqual([]);
  });

  test("are not set up until they are provided, which can be repeated", async () => {
    const stores = newStores()();
    await expect(stores.state.read("a")).rejects.toMatchObject({ code: "NOT_SET_UP" });
    await stores.provide();
    await stores.queue.send("kept");
    await stores.provide();
    expect(await stores.queue.depth()).toBe(1);
  });

  test("give a lease to one holder at a time, until it is released or lapses", async () => {
    const { state } = await provided();
    expect(await state.acquire("d", claim("a"), 0)).toEqual({ document: undefined });
    expect(await state.acquire("d", claim("a"), 0)).not.toBe("busy");
    expect(await state.acquire("d", claim("b"), 1000)).toBe("busy");
    expect(await state.renew("d", claim("a", 2000))).toBe(true);
    await state.release("d", "b");
    expect(await state.acquire("d", claim("b"), 1500)).toBe("busy");
    expect(await state.acquire("d", claim("b", 9000), 2001)).not.toBe("busy");
    expect(await state.renew("d", claim("a"))).toBe(false);
    await state.release("d", "b");
    expect(await state.acquire("d", claim("c"), 0)).not.toBe("busy");
  });

  test("refuse a save from a former holder, and one that a later save has overtaken", async () => {
    const { state, open } = await provided();
    await state.acquire("d", claim("a"), 0);
    expect(await state.read("d")).toBeUndefined();
    expect(await state.commit("d", claim("a"), stored("second", 2))).toBe(true);
    expect(await state.commit("d", claim("a"), stored("second", 2))).toBe(true);
    expect(await state.commit("d", claim("a"), stored("first", 1))).toBe(false);
    expect(await state.acquire("d", claim("b"), 5000)).toEqual({ document: stored("second", 2) });
    expect(await state.commit("d", claim("a"), stored("late", 3))).toBe(false);
    expect(await open().state.read("d")).toEqual(stored("second", 2));
  });

  test("keep, list and delete more items than fit one request", async () => {
    const { state } = await provided();
    const items = new Map(
      Array.from({ length: 230 }, (_, n) => [`item#${n}`, new Uint8Array(randomBytes(n ? 9 : ITEM_BYTES))]),
    );
    await state.putItems(items);
    const found = await state.getItems([...items.keys(), "none"]);
    const asText = (map) => new Map([...map].map(([id, bytes]) => [id, Buffer.from(bytes).toString("hex")]));
    expect(asText(found)).toEqual(asText(items));
    await state.delete([...items.keys()].slice(1));
    expect(await state.ids()).toEqual(["item#0"]);
  });

  test("deliver ten messages at a time, in order, and none while an earlier one is hidden", async () => {
    const { queue } = await provided();
    const sent = Array.from({ length: 12 }, (_, n) => `m${n}`);
    for (const body of sent) await queue.send(body);
    const first = await queue.receive(60);
    expect(bodiesOf(first)).toEqual(sent.slice(0, 10));
    expect([await queue.receive(60), await queue.depth()]).toEqual([[], 12]);
    await queue.hide(first, 0);
    const received = [];
    while (received.length < sent.length) {
      const messages = await queue.receive(60);
      expect(messages).not.toEqual([]);
      received.push(...bodiesOf(messages));
      await queue.delete(messages);
    }
    expect([received, await queue.depth()]).toEqual([sent, 0]);
  });

  test("deliver a message again once it is hidden no more", async () => {
    const { queue } = await provided();
    await queue.send("again");
    await queue.receive(1);
    await expect.poll(async () => bodiesOf(await queue.receive(1)), { timeout: 20_000 }).toEqual(["again"]);
  });

  test("keep blobs, list them in order, and discard none that is still wanted", async () => {
    const { blobs } = await provided();
    const keys = {};
    for (const prefix of ["parked/1/c", "parked/1/a", "parked/1/b", "parked/12/b"])
      keys[prefix] = await blobs.put(prefix, Buffer.from(prefix));
    await blobs.discard("parked/1/", "parked/1/b");
    expect(await blobs.list("parked/1/", "parked/1/b")).toEqual([keys["parked/1/b"], keys["parked/1/c"]]);
    expect(String(await blobs.get(keys["parked/12/b"]))).toBe("parked/12/b");
    expect(await blobs.get("parked/1/none")).toBeUndefined();
  });

  test("fence a document's holder once its lease has passed on", async () => {
    const { state, open } = await provided();
    const [first, second] = [open(), open()].map((stores) => new PipeState(stores.state, 60_000).sync);
    await first.hold(async (lease) => {
      await lease.save(HEAD, changes([1, replica(1, "first")]));
      expect(await second.hold(async () => "taken")).toBe("busy");
      await state.acquire("batch-sync", claim("nobody", 0), Number.MAX_SAFE_INTEGER);
      await second.hold((next) => next.save({ ...HEAD, timeMs: 2 }, changes([1, replica(1, "second")])));
      await expect(lease.confirm()).rejects.toMatchObject({ code: "LEASE_LOST" });
      await expect(lease.save(HEAD, changes([1, replica(1, "late")]))).rejects.toMatchObject({ code: "LEASE_LOST" });
    });
    expect(await first.read(allEntries)).toMatchObject({
      head: { timeMs: 2 },
      entries: new Map([[1, replica(1, "second")]]),
    });
  });

  test("read and write one table's entry, and no other's, when that table changes", async () => {
    const { state, open } = await provided();
    const all = Array.from({ length: 50 }, (_, oid) => [oid, replica(oid)]);
    await new PipeState(open().state, 60_000).sync.hold((lease) => lease.save(HEAD, changes(...all)));
    const before = (await state.ids()).length;
    const [reads, writes] = ["getItems", "putItems"].map((method) => vi.spyOn(state, method));
    await new PipeState(state, 60_000).sync.hold(async (lease) => {
      expect((await lease.load([7])).entries).toEqual(new Map([[7, replica(7)]]));
      await lease.save(HEAD, changes([7, replica(7, "renamed")], [8, undefined]));
    });
    // The entry, and the index.
    expect([reads.mock.calls.flat(2).length, writes.mock.calls.flatMap(([items]) => [...items]).length]).toEqual([
      2, 2,
    ]);
    expect(await state.ids()).toHaveLength(before - 1);
    const { entries } = await new PipeState(open().state, 0).sync.read(allEntries);
    expect([entries.size, entries.get(7).targetName, entries.has(8)]).toEqual([49, "renamed", false]);
  });
});
