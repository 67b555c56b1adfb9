/** As in history.ts, for a table that users have designed. */
export const DESIGN = {
  settings: { statusTable: "freshness", overrides: { events: { orderBy: ["n"] } } },
  steps: {
    "first copy": [
      `CREATE TABLE events (id int PRIMARY KEY, n int NOT NULL) PARTITION BY RANGE (id);
       CREATE TABLE old PARTITION OF events FOR VALUES FROM (1) TO (3);
       CREATE TABLE recent PARTITION OF events FOR VALUES FROM (3) TO (9);
       INSERT INTO events SELECT i, i FROM generate_series(1, 5) i`,
    ],
    "rows move": ["UPDATE events SET n = n + 10 WHERE id = 3; DELETE FROM events WHERE id = 4"],
    "retained rows outlive a rebuild": ["DROP TABLE old; ALTER TABLE events ALTER n TYPE int8"],
    "their range is covered again": ["CREATE TABLE again PARTITION OF events FOR VALUES FROM (1) TO (3)"],
  },
  /** What a user does in ClickHouse before a step. Under this TTL, a tombstone expires at once. */
  before: {
    "rows move":
      "ALTER TABLE events__versions MODIFY COMMENT 'mine', MODIFY TTL _synced_at WHERE _is_deleted = 1 SETTINGS mutations_sync = 2",
  },
  /** The rows that only ClickHouse holds after a step. */
  retained: {
    "retained rows outlive a rebuild": {
      events: [
        ["1", "1"],
        ["2", "2"],
      ],
    },
  },
  refreshes: [/^public.events: orderBy/],
  /** What each stored table's statement must match at the end. */
  tables: { events__versions: /TTL _synced_at.*mine/s, freshness: /synced_to/ },
};
