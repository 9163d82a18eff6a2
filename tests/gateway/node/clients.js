// node clients.js CLIENT URL: ask until refused, with one of Node's own clients, and print the last status.
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";

const [client, address] = process.argv.slice(2);
const url = new URL(address);
const body = JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: "Hello." }] });

const clients = {
  async fetch() {
    const response = await fetch(url, { method: "POST", body });
    await response.text();
    return response.status;
  },
  agent: () =>
    new Promise((resolve) => {
      const { request, Agent } = url.protocol === "https:" ? https : http;
      const done = (response) => response.resume().on("end", () => resolve(response.statusCode));
      request(url, { method: "POST", agent: new Agent({ keepAlive: true }) }, done).end(body);
    }),
  http2: () =>
    new Promise((resolve) => {
      const session = http2.connect(url.origin);
      const stream = session.request({ ":method": "POST", ":path": url.pathname }).end(body);
      stream.on("response", (headers) => stream.resume().on("end", () => session.close(() => resolve(headers[":status"]))));
    }),
};
let status = 200;
for (let n = 0; status === 200 && n < 5; n++) status = await clients[client]();
console.log(status);
