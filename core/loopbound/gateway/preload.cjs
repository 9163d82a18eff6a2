// Node ignores HTTPS_PROXY. This file is loaded through NODE_OPTIONS, and leads the sockets of `fetch`,
// `http`, `https` and `http2` to the gateway. Other sockets, such as a database's, are left alone.
"use strict";
const channels = require("node:diagnostics_channel");
const http = require("node:http");
const net = require("node:net");
const tls = require("node:tls");

const gateway = process.env.LOOPBOUND_GATEWAY && new URL(process.env.LOOPBOUND_GATEWAY);
const { connect } = net;
const { connect: connectTls } = tls;
const direct = (process.env.no_proxy ?? "").split(",").map((entry) => entry.replace(/^[*.]+/, ""));

// The host and port to tunnel to, or nothing if this socket should go where it was going.
function targetOf(options) {
  if (!options?.port || options.socket || options.path) return;
  const host = options.host ?? "localhost";
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
  const isDirect = direct.some((entry) => [host, target].some((name) => `.${name}`.endsWith(`.${entry}`)));
  if (!isDirect && target !== gateway.host) return target;
}

// The caller needs its socket at once, so the gateway is asked to send no answer to the CONNECT.
function tunnel(target, options) {
  const login = Buffer.from(`${gateway.username}:${gateway.password}`).toString("base64");
  const head = `CONNECT ${target} HTTP/1.1\r\nProxy-Authorization: Basic ${login}\r\nLoopbound-Silent: 1\r\n\r\n`;
  return [connect({ ...options, host: gateway.hostname, port: gateway.port, family: 4 }), head];
}

const plain = (original, isHttp) =>
  function (options, ...rest) {
    const target = isHttp() && targetOf(options);
    if (!target) return original.call(this, options, ...rest);
    const [socket, head] = tunnel(target, options);
    socket.write(head);
    if (typeof rest[0] === "function") socket.once("connect", rest[0]);
    return socket;
  };

function secure(...given) {
  const [first, host, more] = given;
  const options = typeof first === "object" ? first : { port: first, host, ...more };
  const isHttp = options._agentKey || String(options.ALPNProtocols).match(/http\/1|h2/);
  const target = isHttp && targetOf(options);
  if (!target) return connectTls(...given);
  const [socket, head] = tunnel(target, { signal: options.signal, noDelay: true });
  socket.once("connect", () => socket.write(head)); // this listener runs before the handshake's
  const secured = connectTls({ ...options, socket }, given.find((each) => typeof each === "function"));
  return options.timeout ? secured.setTimeout(options.timeout) : secured;
}

if (gateway) {
  // `fetch` announces a connection just before it makes the socket.
  let isFetching = false;
  channels.subscribe("undici:client:beforeConnect", () => {
    isFetching = true;
    queueMicrotask(() => (isFetching = false));
  });
  net.connect = plain(connect, () => isFetching);
  http.Agent.prototype.createConnection = plain(http.Agent.prototype.createConnection, () => true);
  tls.connect = secure;
}
