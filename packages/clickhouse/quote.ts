const escapeByte = (char: string): string => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`;

/** Control characters are escaped too, so that a statement stays on one line in logs. */
const escapeText = (text: string, special: RegExp): string =>
  text.replace(special, "\\$&").replace(/[^ -~\u0080-\uffff]/g, escapeByte);

export const quoteName = (name: string): string => `\`${escapeText(name, /[\\`]/g)}\``;

export const quoteText = (text: string): string => `'${escapeText(text, /[\\']/g)}'`;

/** A string literal in plain ASCII, for bytes that need not be UTF-8. */
export const quoteBytes = (bytes: Buffer): string =>
  quoteText(bytes.toString("latin1")).replace(/[\u0080-\u00ff]/g, escapeByte);

export const nameList = (columns: { name: string }[]): string => columns.map(({ name }) => quoteName(name)).join(", ");

/** An alias that no column can have, since it is longer than any name in Postgres. */
export const safeAlias = (name: string): string => `walhouse_${name}`.padEnd(64, "_");
