import { randomInt } from "node:crypto";
import { once } from "node:events";
import net from "node:net";

export const HOST = "127.0.0.1";

/** The `Host` header of a request that was addressed to this machine. */
export const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost)(:\d+)?$/;

// Below the range that kernels give to outgoing connections, so none takes a server's port while it restarts.
const FIRST_PORT = 15_000;
const LAST_PORT = 32_000;

const handedOut = new Set<number>();

export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(FIRST_PORT, LAST_PORT);
    if (handedOut.has(port)) continue;
    handedOut.add(port);
    const server = net.createServer().listen(port, HOST);
    try {
      await once(server, "listening");
      await once(server.close(), "close");
      return port;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    }
  }
}

/** Rejects unless something listens on the port. */
export async function knock(port: number): Promise<void> {
  const socket = net.connect(port, HOST);
  await once(socket, "connect");
  socket.destroy();
}
