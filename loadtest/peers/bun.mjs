// The testbed's routes on Bun's own router. Each is a handler, as it is for the other peers.

/** @typedef {{ customer: string, items: { sku: string, qty: number, price: number }[] }} Order */

/** @param {number} route */
const item = (route) => [
  `/r/${route}/items/:id`,
  (/** @type {Bun.BunRequest<"/:id">} */ request) => Response.json({ route, id: request.params.id }),
];

/** @param {boolean} isInRoom */
const upgrade = (isInRoom) => (/** @type {Request} */ request, /** @type {Bun.Server<boolean>} */ server) =>
  server.upgrade(request, { data: isInRoom }) ? undefined : new Response(null, { status: 426 });

/** @type {Bun.Server<boolean>} */
const server = Bun.serve({
  hostname: "127.0.0.1",
  port: process.env.PORT,
  development: false,
  websocket: {
    open: (socket) => void (socket.data && socket.subscribe("room")),
    message: (socket, message) => void (socket.data ? server.publish("room", message) : socket.send(message)),
  },
  routes: {
    ...Object.fromEntries(Array.from({ length: Number(process.env.ROUTES ?? 200) }, (_, route) => item(route))),
    "/plaintext": () => new Response("Hello, World!"),
    "/async": async () => new Response("Hello, World!"),
    "/ws": upgrade(false),
    "/ws/room": upgrade(true),
    "/users/:id/posts/:post": (/** @type {Bun.BunRequest<"/:id/:post">} */ { params, url }) =>
      Response.json({ id: params.id, post: params.post, q: new URL(url).searchParams.get("q") }),
    "/orders": async (/** @type {Request} */ request) => {
      const { customer, items } = /** @type {Order} */ (await request.json());
      return Response.json({ customer, total: items.reduce((sum, line) => sum + line.qty * line.price, 0) });
    },
  },
});
