/** As in history.ts, for a table with no key that is full of equal rows. */
export const KEYLESS = {
  settings: { keyless: "replicate", batchSize: 2 },
  steps: {
    "first copy": [
      "CREATE TABLE log (n int, line text); INSERT INTO log SELECT i % 2, 'same' FROM generate_series(1, 9) i",
    ],
    appends: Array.from({ length: 4 }, () => "INSERT INTO log VALUES (1, 'same'), (1, 'same')"),
    // A new column with a volatile default is met by a reload at once, whereas the counters come when they come.
    reload: ["DELETE FROM log WHERE n = 0; ALTER TABLE log ADD coin int DEFAULT floor(random() * 2)"],
  },
  /** A writer races with every try of a copy. */
  beforeCopy: "INSERT INTO log (n, line) VALUES (1, 'same')",
  refreshes: [/^public.log: .*coin/],
  tables: { log__versions: /ORDER BY \(_version, _row_id/ },
};
