import type { Finding } from "../common/finding.ts";
import { functionFindings } from "./checks/functions.ts";
import { requirementFindings, riskFindings, versionFinding } from "./checks/server.ts";
import { readServer } from "./checks/server-facts.ts";
import type { Session } from "./connection/session.ts";
import { readPublications } from "./replication/publication.ts";

/** What the server and the role must offer before there can be a slot. The first finding is the version's. */
export async function serverFindings(session: Session, name: string): Promise<Finding[]> {
  const server = await readServer(session, name);
  const version = versionFinding(server);
  if (version.level === "error") return [version];
  return [
    version,
    ...requirementFindings(server, name, (await readPublications(session, name)).main),
    ...(await functionFindings(session, server)),
    ...riskFindings(server),
  ];
}
