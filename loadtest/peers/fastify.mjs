// The testbed's routes on Fastify, with the response schemas that its docs advise for speed.
import Fastify from "fastify";

/** @typedef {{ customer: string, items: { sku: string, qty: number, price: number }[] }} Order */
/** @typedef {Record<string, string>} Strings */

/** @param {Record<string, string>} types */
function answering(types) {
  const properties = Object.fromEntries(Object.entries(types).map(([name, type]) => [name, { type }]));
  return { schema: { response: { 200: { type: "object", properties } } } };
}

const app = Fastify({ logger: false });
app.get("/plaintext", (_, reply) => void reply.send("Hello, World!"));
app.get("/defer", (_, reply) => void setImmediate(() => reply.send("deferred")));
app.get("/users/:id/posts/:post", answering({ id: "string", post: "string", q: "string" }), (request, reply) => {
  const { id, post } = /** @type {Strings} */ (request.params);
  reply.send({ id, post, q: /** @type {Strings} */ (request.query).q });
});
app.post("/orders", answering({ customer: "string", total: "integer" }), (request, reply) => {
  const { customer, items } = /** @type {Order} */ (request.body);
  reply.send({ customer, total: items.reduce((sum, line) => sum + line.qty * line.price, 0) });
});
for (let route = 0; route < 200; route++) {
  app.get(`/r/${route}/items/:id`, answering({ route: "integer", id: "string" }), (request, reply) => {
    reply.send({ route, id: /** @type {Strings} */ (request.params).id });
  });
}
await app.listen({ host: "127.0.0.1", port: Number(process.env.PORT), backlog: 4096 });
