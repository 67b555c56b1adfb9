import http from "node:http";
import https from "node:https";
import type { Socket } from "node:net";

const MAX_SOCKETS = 128;

function limitConnecting(socket: Socket, timeoutMs: number): void {
  const giveUp = (): void => {
    const error = new Error(`no connection within ${timeoutMs / 1000} s`);
    socket.destroy(Object.assign(error, { code: "ETIMEDOUT" }));
  };
  // Timers run before sockets are polled. After a busy spell, a connection that was made meanwhile must be seen first.
  const timer = setTimeout(() => setImmediate(() => socket.connecting && giveUp()), timeoutMs);
  const stop = (): void => clearTimeout(timer);
  socket.once("connect", stop).once("close", stop);
}

/**
 * An agent that gives up on a server that does not take the TCP connection. All that follows has the request's own
 * timeout, since a ClickHouse Cloud service that wakes from idle takes the connection and then makes it wait.
 */
export function createAgent(url: URL, connectTimeoutMs: number, ca?: string): http.Agent {
  const options = { keepAlive: true, maxSockets: MAX_SOCKETS };
  const agent: http.Agent = url.protocol === "https:" ? new https.Agent({ ...options, ca }) : new http.Agent(options);
  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (...args) => {
    const socket = connect(...args) as Socket;
    limitConnecting(socket, connectTimeoutMs);
    return socket;
  };
  return agent;
}
