import { beforeAll, expect, inject, test } from "vitest";
import { peek } from "../../packages/postgres/replication/decoding.ts";
import { SegmentBuilder } from "../../packages/postgres/replication/segment-builder.ts";
import { emitMarker } from "../../packages/postgres/replication/slot.ts";
import { allEntries } from "../../packages/state/document.ts";
import { decodeSegment, encodeSegment } from "../../packages/state/segments.ts";
import { begin } from "../support/expectations.ts";
import { openPipe } from "../support/pipe.ts";
import { Random } from "../support/random.ts";

const SEEDS = Array.from({ length: 3000 }, (_, seed) => seed);
const EVERYTHING_VISIBLE = { xmin: 0, xmax: 2 ** 31, running: new Set() };

let messages;
let cut;

/** Real pgoutput messages of every kind, and the builder that they are meant for. */
beforeAll(async () => {
  const pipe = await openPipe(inject("stackEnv"));
  await begin(pipe, "CREATE DOMAIN note AS text; CREATE TABLE t (id int PRIMARY KEY, v note, n int)");
  await pipe.postgres("INSERT INTO t VALUES (1, '<one>', NULL), (2, '<>', 2); UPDATE t SET id = 3 WHERE id = 1");
  await pipe.postgres("UPDATE t SET v = '<two>'; DELETE FROM t WHERE id = 2; TRUNCATE t");
  const { source, state } = pipe.host.services;
  const { head, entries } = await state.poller.read(allEntries);
  messages = [];
  await source.session(async (session) => {
    const { lsn } = await emitMarker(session);
    await peek(
      source,
      { pipe: pipe.name, uptoLsn: lsn, timeoutMs: 60_000 },
      (bytes, start, end) => void messages.push(Buffer.from(bytes.subarray(start, end))),
    );
  });
  cut = (input) => {
    const builder = new SegmentBuilder((oid) => entries.get(oid), EVERYTHING_VISIBLE, head);
    for (const message of input) void builder.accept(message);
    return builder.finish();
  };
  await pipe.close();
});

function flipped(bytes, offset, random) {
  const copy = Buffer.from(bytes);
  copy[offset] ^= random.int(1, 255);
  return copy;
}

const resized = (bytes, random) =>
  random.chance(0.7)
    ? bytes.subarray(0, random.int(0, bytes.length - 1))
    : Buffer.concat([bytes, random.bytes(random.int(1, 9))]);

function outcomeOf(input) {
  try {
    return cut(input);
  } catch (error) {
    return error.code;
  }
}

test("a segment with any byte changed, missing or added is refused", async () => {
  const { to, timeMs, sections } = cut(messages);
  const bytes = await encodeSegment({ from: to, to, revision: to, timeMs, sections });
  expect((await decodeSegment(bytes)).sections[0].records).toEqual([Buffer.concat(sections[0].records)]);
  for (const seed of SEEDS) {
    const random = new Random(seed);
    const damaged = random.chance(0.7)
      ? flipped(bytes, random.int(0, bytes.length - 1), random)
      : resized(bytes, random);
    await expect(decodeSegment(damaged), `seed ${seed}`).rejects.toMatchObject({ code: "SEGMENT_DAMAGED" });
  }
});

test("a pgoutput message that is cut short or too long is refused", () => {
  expect(new Set(messages.map((message) => String.fromCharCode(message[0])))).toEqual(new Set("BCRYIUDT"));
  for (const seed of SEEDS) {
    const random = new Random(seed);
    const index = random.int(0, messages.length - 1);
    const damaged = resized(messages[index], random);
    expect(outcomeOf(messages.with(index, damaged)), `seed ${seed}`).toBe("STREAM_DAMAGED");
  }
});

test("a BEGIN or COMMIT that is missing or repeated is refused", () => {
  for (const [index, message] of messages.entries()) {
    if (!"BC".includes(String.fromCharCode(message[0]))) continue;
    expect([outcomeOf(messages.toSpliced(index, 1)), outcomeOf(messages.toSpliced(index, 0, message))]).toEqual([
      "STREAM_DAMAGED",
      "STREAM_DAMAGED",
    ]);
  }
});

// pgoutput has no checksum, so a changed byte inside a value is for TCP and TLS to catch. It must stay that one byte.
test("a changed byte in a change is refused, or moves no value and loses no row", () => {
  const recordsOf = ({ sections }) => Buffer.concat(sections.flatMap((section) => section.records));
  const sound = recordsOf(cut(messages));
  const changes = [...messages.keys()].filter((index) => "IUD".includes(String.fromCharCode(messages[index][0])));
  let refused = 0;
  for (const seed of SEEDS) {
    const random = new Random(seed);
    const index = random.pick(changes);
    const outcome = outcomeOf(
      messages.with(index, flipped(messages[index], random.int(0, messages[index].length - 1), random)),
    );
    if (outcome === "STREAM_DAMAGED") refused++;
    else {
      const records = recordsOf(outcome);
      expect([records.length, records.filter((byte, offset) => byte !== sound[offset]).length], `seed ${seed}`).toEqual(
        [sound.length, 1],
      );
    }
  }
  expect(refused).toBeGreaterThan(SEEDS.length / 2);
});
