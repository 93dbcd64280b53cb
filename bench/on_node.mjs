// Node's way to do what src/on_rondel.rs does. Usage: node on_node.mjs CASE COUNT
// Prints the least time for one operation, in nanoseconds, over a second of runs.

import { once } from "node:events";
import { access } from "node:fs";
import { Worker, isMainThread, parentPort } from "node:worker_threads";

/** @typedef {(count: number, done: () => void) => void} Case */

/** A callback that calls `done` at its `count`th call. @param {number} count @param {() => void} done */
const after = (count, done) => () => {
  if (--count === 0) done();
};

/** The least that can be asked of libuv's pool from JavaScript. @type {Case} */
const poolJobs = (left, done) => (left === 0 ? done() : access("/", () => poolJobs(left - 1, done)));

/** @type {Worker} */
let worker;

/** @type {Record<string, Case>} */
const cases = {
  immediates(count, done) {
    const callback = after(count, done);
    for (let n = 0; n < count; n++) setImmediate(callback);
  },
  immediate_chain(count, done) {
    const step = () => (count-- > 0 ? setImmediate(step) : done());
    step();
  },
  timers_cleared(count, done) {
    const timers = [];
    for (let n = 0; n < count; n++) timers.push(setTimeout(done, 1000 + (n % 1000)));
    for (const timer of timers) clearTimeout(timer);
    done();
  },
  timers_fired(count, done) {
    const callback = after(count, done);
    for (let n = 0; n < count; n++) setTimeout(callback, 1);
  },
  promise_chain(count, done) {
    let chain = Promise.resolve(0);
    for (let n = 0; n < count; n++) chain = chain.then((value) => value + 1);
    void chain.then(done);
  },
  async awaits(count, done) {
    for (let n = 0; n < count; n++) await Promise.resolve(n);
    done();
  },
  pool_one_by_one: poolJobs,
  pool_512_at_once(count, done) {
    const laneDone = after(512, done);
    for (let lane = 0; lane < 512; lane++) poolJobs(count / 512, laneDone);
  },
  wake_one_by_one(count, done) {
    worker.removeAllListeners("message").on("message", () => (--count > 0 ? worker.postMessage(1) : done()));
    worker.postMessage(1);
  },
  wake_in_a_flood(count, done) {
    worker.removeAllListeners("message").on("message", after(count, done));
    worker.postMessage(count);
  },
};

if (isMainThread) {
  const [name, count] = [process.argv[2], Number(process.argv[3])];
  worker = new Worker(new URL(import.meta.url));
  await once(worker, "online");
  const began = performance.now();
  let least = Infinity;
  for (let runs = 0; runs < 3 || performance.now() - began < 1000; runs++) {
    const start = performance.now();
    await new Promise((resolve) => cases[name](count, () => resolve(undefined)));
    least = Math.min(least, performance.now() - start);
  }
  console.log((least * 1e6) / count);
  await worker.terminate();
} else {
  parentPort?.on("message", (/** @type {number} */ count) => {
    for (let n = 0; n < count; n++) parentPort?.postMessage(n);
  });
}
