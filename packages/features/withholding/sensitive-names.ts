// What a column's name suggests about its values. `init` and `plan` point these out; nothing is withheld by them.

export interface Sensitivity {
  kind: "secret" | "personal";
  /** What identifies a person is hashed, so that joins and counts still work. The rest has few values, or none to join by. */
  advice: "exclude" | "hash";
}

const SECRET = /password|passwd|secret|token|api_?key|private_?key|(^|_)ssn(_|$)|card_?number/;

/** As in `password_changed_at` and `token_count`. */
const ABOUT_A_SECRET = /_(at|count|type)$/;

/** A name counts by its last words, so `billing_email` does, and `email_sent_at` does not. */
const endsWith = (...terms: string[]): RegExp => new RegExp(`(^|_)(${terms.join("|")})_?\\d*$`);

const IDENTIFIER = endsWith(
  "e_?mails?(_?address(es)?)?",
  "(tele|cell_?|mobile_?)?phones?(_?(number|no))?|mobile(_?number)?|msisdn|fax",
  "ip(v[46])?(_?addr(ess)?)?|remote_addr|mac_address|device_id|imei",
  "user_?name|iban|(bank_)?account_number",
  "(passport|social_security|national_insurance|drivers?_licen[cs]e)(_?(number|no))?|(national|tax)_?(id|number)",
);

const DETAIL = endsWith(
  "(first|last|middle|full|given|family|maiden|display|legal|contact|customer|nick|sur|fore)_?name",
  "address(_?line)?|street|(post(al)?|zip)_?code|zip",
  "birth_?(date|day|year|place)|(date|place)_of_birth|dob|born_(on|at)",
  "gender|sex|ethnicity|religion|nationality|salary|diagnosis",
  "lat(itude)?|lng|lon(gitude)?|user_?agent",
);

/** Here a bare `name` is a person's. */
const PEOPLE = endsWith("(user|customer|contact|employee|member|patient|student|person|profile|subscriber)s?|people");

const snakeCase = (name: string): string =>
  name
    .replace(/([a-z\d])([A-Z])|([A-Z])([A-Z][a-z]{2})/g, "$1$3_$2$4")
    .replace(/[\s-]+/g, "_")
    .toLowerCase();

/** `type` is as Postgres prints it. A flag such as `has_email` gives nothing away. */
export function sensitivityOf(table: string, column: { name: string; type?: string }): Sensitivity | undefined {
  const name = snakeCase(column.name);
  if (column.type === "boolean") return undefined;
  if (SECRET.test(name) && !ABOUT_A_SECRET.test(name)) return { kind: "secret", advice: "exclude" };
  if (IDENTIFIER.test(name)) return { kind: "personal", advice: "hash" };
  const isDetail = DETAIL.test(name) || (name === "name" && PEOPLE.test(snakeCase(table)));
  return isDetail ? { kind: "personal", advice: "exclude" } : undefined;
}
