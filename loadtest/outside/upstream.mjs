// An upstream on Node's own server, which answers in every way that a client has to cope with.
import { createServer } from "node:http";

let connections = 0;

/** @type {Record<string, import("node:http").RequestListener>} */
const routes = {
  "/chunked": (_, response) => {
    response.write("hel");
    response.addTrailers({ "x-sum": "1" });
    setTimeout(() => response.end("lo"), 10);
  },
  "/close-delimited": (_, response) => {
    response.removeHeader("transfer-encoding");
    response.setHeader("connection", "close");
    response.write("hel");
    response.end("lo");
  },
  "/informational": (_, response) => {
    response.writeContinue();
    response.writeProcessing();
    response.writeEarlyHints({ link: "</a.css>; rel=preload" }, () => response.end("hello"));
  },
  "/redirect": (_, response) => response.writeHead(302, { location: "/chunked" }).end("moved"),
  "/closed-at-once": (request) => request.socket.destroy(),
  "/closed-midway": (request, response) => response.write("hel", () => request.socket.destroy()),
  "/silent": () => {},
  "/echo": (request, response) => request.pipe(response),
  "/connections": (_, response) => response.end(String(connections)),
};

createServer((request, response) => routes[request.url ?? ""](request, response))
  .on("connection", () => connections++)
  .listen(Number(process.env.PORT), "127.0.0.1");
