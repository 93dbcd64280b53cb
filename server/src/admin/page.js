// Polls `live.json` each second and draws it. The loop's history comes from the server; rates are
// differences between polls, so they begin when the page is opened.

/**
 * @typedef {{ kind: string, route: string, site: string, calls: number }} Callback
 * @typedef {{ began: string, seconds: number, cpu_seconds: number, callbacks: number, culprits: Callback[] }} Stall
 * @typedef {{ ongoing: { seconds: number, culprit: Callback | null }[], recent: Stall[] }} Stalls
 * @typedef {{ age: number, longest: number, phases: number[] }} Second
 * @typedef {{ threshold: number, slow: number, history: Second[], requests: number, connections: number, p50: number, p99: number }} Loop
 * @typedef {{ started: number, waited: number, waiting: number, oldest: number }} Lane
 * @typedef {{ phases: string[], loops: Loop[], pool: Lane[], stalls: Stalls }} Live
 * @typedef {{ at: number, rate: number, p50: number, p99: number, wait: number }} Sample
 * @typedef {{ age: number, from: number, to: number, colour: string }} Bar
 * @typedef {{ span: number, ticks: number[], place: (value: number) => number, format: (value: number) => string, limit?: number }} Axes
 */

const GOOD = "#22997f";
const BAD = "#e0503e";
const PHASE_COLOURS = ["#e2a336", "#4f8fdb", "#9aa3ad", "#b58863", GOOD, "#9a6fd6", "#dd6b9a"];
const LONG_SPAN = 300;
const SHORT_SPAN = 60;

/** @type {Sample[]} */
let samples = [];
/** @type {{ at: number, live: Live } | undefined} */
let previous;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {<T>(items: T[], value: (item: T) => number) => number} */
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** @type {<T>(items: T[], value: (item: T) => number) => number} */
const most = (items, value) => Math.max(0, ...items.map(value));

/** @param {string} tag @param {string} text */
const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });

/** @param {number} value */
const count = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} share */
const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {number} seconds */
function time(seconds) {
  if (seconds >= 1) return `${count(seconds)} s`;
  return seconds >= 1e-3 ? `${count(seconds * 1e3)} ms` : `${count(seconds * 1e6)} µs`;
}

/** @param {string} id @param {string} figure @param {string} note */
function headline(id, figure, note) {
  find(`#${id} output`).replaceChildren(figure, element("small", note));
}

/** Axes from zero to a round number. @param {number} peak @param {Axes["format"]} format @returns {Axes} */
function linear(peak, format) {
  const decade = 10 ** Math.floor(Math.log10(peak));
  const top = decade * ([1, 2, 5].find((step) => step * decade >= peak) ?? 10);
  return { span: SHORT_SPAN, ticks: [top / 2, top], place: (value) => value / top, format };
}

/** @param {string} id @param {Axes} axes @param {Bar[]} bars */
function draw(id, { span, ticks, place, format, limit }, bars) {
  const canvas = /** @type {HTMLCanvasElement} */ (find(`#${id} canvas`));
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";

  const [left, right, bottom] = [50, canvas.clientWidth, canvas.clientHeight - 16];
  const step = (right - left) / span;
  /** @param {number} value */
  const y = (value) => Math.round(bottom - Math.min(1, Math.max(0, place(value))) * (bottom - 8));
  /** @param {number} value @param {string} colour @param {number} strength */
  const rule = (value, colour, strength) => {
    pen.fillStyle = colour;
    if (value > 0) pen.fillText(format(value), left - 6, y(value) + 4);
    pen.globalAlpha = strength;
    pen.fillRect(left, y(value), right - left, 1);
    pen.globalAlpha = 1;
  };

  pen.textAlign = "right";
  for (const tick of [0, ...ticks]) if (tick !== limit) rule(tick, getComputedStyle(canvas).color, 0.2);
  pen.fillText("now", right, bottom + 14);
  pen.textAlign = "left";
  pen.fillText(`${span / 60} min ago`, left, bottom + 14);
  for (const { age, from, to, colour } of bars.filter((bar) => bar.age < span)) {
    pen.fillStyle = colour;
    pen.fillRect(right - (age + 1) * step, y(to), Math.max(1, step - 0.6), y(from) - y(to));
  }
  pen.textAlign = "right";
  if (limit) rule(limit, BAD, 0.9);
}

/** @param {Live} live */
function showLoops({ loops, phases, stalls }) {
  const seconds = loops.flatMap((loop) => loop.history);
  const limit = most(loops, (loop) => loop.threshold);
  const ongoing = stalls.ongoing.map((stall) => ({ age: 0, longest: stall.seconds }));
  const longest = [...seconds, ...ongoing];
  headline("iterations", time(most(longest, (s) => (s.age < SHORT_SPAN ? s.longest : 0))), "at worst in the last minute");
  draw(
    "iterations",
    { span: LONG_SPAN, ticks: [1e-4, 1e-3, 1e-2, 0.1, 1, 10], place: (v) => (Math.log10(v) + 5) / 6, format: time, limit },
    longest.map((s) => ({ age: s.age, from: 0, to: s.longest, colour: s.longest > limit ? BAD : GOOD })),
  );

  /** @type {number[]} */
  const busy = [];
  const bars = PHASE_COLOURS.flatMap((colour, phase) =>
    seconds.map(({ age, phases: times }) => {
      const from = busy[age] ?? 0;
      busy[age] = from + times[phase] / loops.length;
      return { age, from, to: busy[age], colour };
    }),
  );
  const lately = Math.min(1, sum(busy.slice(1, 6), (share) => share) / 5);
  headline("utilisation", percent(lately), loops.length > 1 ? `mean of ${loops.length} loops` : "busy");
  draw("utilisation", linear(1, percent), bars);
  find("#phases").replaceChildren(
    ...phases.map((name, phase) => {
      const item = element("li", name);
      item.style.setProperty("--swatch", PHASE_COLOURS[phase]);
      return item;
    }),
  );
}

/** @param {Live} live */
function showTraffic(live) {
  const at = performance.now() / 1000;
  /** @param {(live: Live) => number} total */
  const change = (total) => (previous ? Math.max(0, total(live) - total(previous.live)) : 0);
  const started = change(({ pool }) => sum(pool, (lane) => lane.started));
  const waited = change(({ pool }) => sum(pool, (lane) => lane.waited));
  const now = {
    at,
    rate: change(({ loops }) => sum(loops, (loop) => loop.requests)) / (at - (previous?.at ?? 0)),
    p50: most(live.loops, (loop) => loop.p50),
    p99: most(live.loops, (loop) => loop.p99),
    wait: Math.max(started && waited / started, most(live.pool, (lane) => lane.oldest)),
  };
  samples = [...samples.filter((sample) => at - sample.at < SHORT_SPAN), now];
  previous = { at, live };

  /** @param {keyof Sample} key @param {string} colour @returns {Bar[]} */
  const bars = (key, colour) => samples.map((s) => ({ age: Math.round(at - s.at), from: 0, to: s[key], colour }));
  /** @param {keyof Sample} key @param {number} least */
  const peak = (key, least) => Math.max(least, most(samples, (sample) => sample[key]));
  headline("rate", count(now.rate), `${count(sum(live.loops, (loop) => loop.connections))} connections`);
  draw("rate", linear(peak("rate", 10), count), bars("rate", GOOD));
  headline("latency", time(now.p99), `p99; p50 ${time(now.p50)}`);
  draw("latency", linear(peak("p99", 1e-5), time), [...bars("p99", "#9cc0ea"), ...bars("p50", "#4f8fdb")]);
  headline("pool", time(now.wait), `${count(sum(live.pool, (lane) => lane.waiting))} jobs waiting`);
  draw("pool", linear(peak("wait", 1e-4), time), bars("wait", "#9a6fd6"));
}

/** @param {Live} live */
function showStalls({ stalls, loops }) {
  headline("stalls", count(sum(loops, (loop) => loop.slow)), `iterations over ${time(loops[0].threshold)}`);
  const rows = stalls.recent.flatMap((stall) => {
    const figures = [new Date(stall.began).toLocaleTimeString(), time(stall.seconds), time(stall.cpu_seconds), count(stall.callbacks)];
    const places = stall.culprits.map(({ route, kind, site, calls }) => [route, kind, calls > 1 ? `${site} × ${calls}` : site]);
    return (places.length > 0 ? places : [["", "", "none: many quick callbacks"]]).map((place) => {
      const row = document.createElement("tr");
      row.append(...[...figures, ...place].map((text) => element("td", text)));
      return row;
    });
  });
  // Replacing rows that have not changed would clear a selection that is being copied.
  const body = find("#stalls tbody");
  if (body.textContent !== rows.map((row) => row.textContent).join("")) body.replaceChildren(...rows);

  const [stall] = stalls.ongoing;
  if (!stall) return setStatus("good", "Running");
  const { route, kind, site } = stall.culprit ?? { route: "", kind: "many quick callbacks", site: "" };
  setStatus("bad", `Blocked for ${time(stall.seconds)}: ${route} ${kind} ${site}`);
}

/** @param {string} className @param {string} textContent */
function setStatus(className, textContent) {
  Object.assign(find("#status"), { className, textContent });
  document.title = `Rondel: ${textContent}`;
}

async function refresh() {
  const answer = fetch("live.json", { signal: AbortSignal.timeout(5000) });
  /** @type {Live | undefined} */
  const live = await answer.then((response) => response.json()).catch(() => undefined);
  if (live) for (const show of [showLoops, showTraffic, showStalls]) show(live);
  else setStatus("", "No answer from the server");
}

void refresh();
setInterval(refresh, 1000);
