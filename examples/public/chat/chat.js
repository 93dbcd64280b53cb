const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const input = /** @type {HTMLInputElement} */ (find("input"));
const query = new URLSearchParams(location.search);
const room = query.get("room") ?? "lobby";
const name = query.get("name") ?? `guest ${Math.floor(Math.random() * 1000)}`;

/** What users wrote is only ever set as text. */
function show(/** @type {{ kind: string, name: string, text?: string }} */ line) {
  const paragraph = document.createElement("p");
  const author = Object.assign(document.createElement("b"), { textContent: line.name });
  paragraph.append(author, line.kind === "said" ? `: ${line.text}` : ` ${line.kind}`);
  find("[role=log]").append(paragraph);
  paragraph.scrollIntoView();
}

/** @returns {WebSocket} */
function connect() {
  const path = `/rooms/${encodeURIComponent(room)}?name=${encodeURIComponent(name)}`;
  const opened = new WebSocket(location.origin.replace("http", "ws") + path);
  opened.addEventListener("open", () => (find("[role=status]").textContent = `Connected as ${name}`));
  opened.addEventListener("message", ({ data }) => show(JSON.parse(data)));
  opened.addEventListener("close", ({ reason }) => {
    find("[role=status]").textContent = `Trying again: ${reason || "no connection"}`;
    setTimeout(() => (socket = connect()), 2000);
  });
  return opened;
}

let socket = connect();
find("h1").textContent = room;
find("form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (socket.readyState !== WebSocket.OPEN) return;
  socket.send(input.value);
  input.value = "";
});
