/** One result of a preflight. "unchecked" means that the check itself could not run. */
export interface Finding {
  level: "ok" | "warning" | "error" | "unchecked";
  message: string;
  /** SQL where there is some; else what to do. */
  fix?: string;
}

export const finding = (sound: boolean, ok: string, level: Finding["level"], message: string, fix: string): Finding =>
  sound ? { level: "ok", message: ok } : { level, message, fix };
