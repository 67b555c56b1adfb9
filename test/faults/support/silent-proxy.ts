import { once } from "node:events";
import net from "node:net";
import { onTestFinished } from "vitest";

/**
 * A TCP proxy on loopback before the server of `url`. A connection that goes silent stays open at both ends and passes
 * nothing on, not even its end, as behind a firewall that has lost its state.
 */
export async function silentProxy(url) {
  const real = new URL(url);
  const [sockets, live] = [new Set(), new Set()];
  const proxy = {
    /** While it is set, new connections are silent from the start. */
    down: false,
    /** Gets each piece that a client sends, once it is passed on. If it returns true, all connections go silent. */
    silenceAfter: (_text) => false,
    /** The same for the server's pieces. */
    silenceAfterAnswer: (_text) => false,
    silence: () => live.clear(),
  };
  const server = net.createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    const upstream = net.connect({ host: real.hostname, port: Number(real.port), noDelay: true });
    if (!proxy.down) live.add(client);
    for (const [from, to, hook] of [
      [client, upstream, "silenceAfter"],
      [upstream, client, "silenceAfterAnswer"],
    ]) {
      sockets.add(from);
      const end = () => live.has(client) && to.end();
      from.on("error", end).on("end", end);
      from.on("data", (bytes) => {
        if (!live.has(client)) return void from.pause();
        to.write(bytes);
        if (proxy[hook](bytes.toString("latin1"))) proxy.silence();
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return Object.assign(proxy, { url: Object.assign(new URL(url), { port: server.address().port }).href });
}
