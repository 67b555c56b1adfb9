export const sumOf = <T>(items: T[], amountOf: (item: T) => number | undefined): number =>
  items.reduce((sum, item) => sum + (amountOf(item) ?? 0), 0);

/** The items in their order, at most `size` at a time. */
export const slicesOf = <T>(items: T[], size: number): T[][] =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, place) => items.slice(place * size, (place + 1) * size));
