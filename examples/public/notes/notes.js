/** @typedef {{ id: number, title: string, body: string, attachments: { name: string }[] }} Note */

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const field = (/** @type {string} */ name) => /** @type {HTMLInputElement} */ (find(`[name=${name}]`));
const attachmentPath = (/** @type {number} */ id, /** @type {string} */ name) =>
  `/notes/${id}/attachments/${encodeURIComponent(name)}`;

/** What users wrote is only ever set as text. */
function element(/** @type {string} */ tag, /** @type {string} */ textContent, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent }, properties);
}

async function call(/** @type {string} */ method, /** @type {string} */ path, /** @type {BodyInit | null} */ body = null) {
  const headers = { authorization: `Bearer ${field("token").value.trim()}`, "content-type": "application/json" };
  const answer = await fetch(path, { method, headers, body });
  const value = answer.status === 204 ? null : await answer.json();
  if (!answer.ok) throw new Error(value.error);
  return value;
}

function render(/** @type {Note} */ { id, title, body, attachments }) {
  const article = element("article", "");
  const links = attachments.map(({ name }) => element("a", name, { href: attachmentPath(id, name) }));
  const remove = element("button", "Delete", { onclick: () => call("DELETE", `/notes/${id}`) });
  article.append(element("h2", title), element("p", body), ...links, remove);
  return article;
}

let pages = 1;
/** @type {Promise<void> | null} */
let nextRefresh = null;
let lastRefresh = Promise.resolve();

/** One runs at a time, and all the changes that come meanwhile share the next. */
function refresh() {
  nextRefresh ??= lastRefresh.then(() => {
    nextRefresh = null;
    return load();
  });
  lastRefresh = nextRefresh.catch(() => {});
  return nextRefresh;
}

async function load() {
  const notes = [];
  let next = null;
  for (let page = 0; page === 0 || (page < pages && next); page++) {
    const listing = await call("GET", next ? `/notes?before=${next}` : "/notes");
    notes.push(...listing.notes);
    next = listing.next;
  }
  find("main").replaceChildren(...notes.map(render));
  find("#older").hidden = !next;
}

find("#older").addEventListener("click", () => {
  pages++;
  return refresh();
});
find("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  find("[role=alert]").textContent = "";
  const note = await call("POST", "/notes", JSON.stringify({ title: field("title").value, body: field("body").value }));
  const file = field("file").files?.[0];
  for (const name of ["title", "body", "file"]) field(name).value = "";
  if (file) await call("PUT", attachmentPath(note.id, file.name), file);
});
window.addEventListener("unhandledrejection", ({ reason }) => (find("[role=alert]").textContent = reason.message));

// Changes made while the stream was down are picked up when it opens again.
const changes = new EventSource("/notes/changes");
changes.addEventListener("changed", refresh);
changes.addEventListener("open", () => refresh().then(() => (find("[role=status]").textContent = "Live")));
changes.addEventListener("error", () => (find("[role=status]").textContent = "Reconnecting…"));
