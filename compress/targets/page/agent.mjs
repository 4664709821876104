// The browser's counterpart of agent.py: it takes the same requests and gives the same answers.
import * as ort from "./ort.wasm.min.mjs";

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, uint8: Uint8Array, int8: Int8Array,
  int32: Int32Array, int64: BigInt64Array, bool: Uint8Array, float16: Uint16Array,
};
// Browsers round their timer to as much as 1 ms, so calls are timed in groups of this many ticks.
const TICKS_A_SAMPLE = 50;
const RETRIES = 60, RETRY_MS = 2000;
const page = (sessionStorage.page ??= crypto.getRandomValues(new Uint32Array(4)).join("-")); // It outlives a reload.
const say = (text) => (document.getElementById("status").textContent = text);
const models = [];
let seen = 0; // the number of the latest request

function bytes({ data }) {
  const text = atob(data), array = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) array[at] = text.charCodeAt(at);
  return array;
}

function tick() {
  const next = (time) => { let now; while ((now = performance.now()) === time); return now; };
  return Math.min(...[1, 2, 3].map(() => { const start = next(performance.now()); return next(start) - start; }));
}
const shortestSample = TICKS_A_SAMPLE * tick();

const agent = {
  describe: () => ({
    hardware: navigator.userAgent.slice(0, 300),
    runtime: `ONNX Runtime Web ${ort.env.versions.web} (WebAssembly, not native)`,
    providers: ["CPUExecutionProvider"],
  }),

  async load({ model, feed, threads }) {
    if (threads > 1 && !crossOriginIsolated) throw Error("this page has one thread; pass --threads 1");
    if ((ort.env.wasm.numThreads ??= threads) !== threads) throw Error("a page keeps its first --threads");
    const inputs = Object.fromEntries(Object.entries(feed).map(([name, tensor]) => [
      name, new ort.Tensor(tensor.type, new ARRAYS[tensor.type](bytes(tensor).buffer), tensor.shape),
    ]));
    const content = bytes(model), begun = performance.now();
    const session = await ort.InferenceSession.create(content);
    const loaded = performance.now();
    const output = (await session.run(inputs))[session.outputNames[0]];
    const first_ms = performance.now() - loaded;
    models.push({ session, inputs });
    return { load_ms: loaded - begun, first_ms, output: Array.from(output.data.slice(0, 4096), Number) };
  },

  async burst({ model, calls }) {
    const { session, inputs } = models[model], seconds = [];
    await session.run(inputs);
    while (seconds.length < calls) {
      const start = performance.now();
      let runs = 0, elapsed;
      do { await session.run(inputs); runs++; } while ((elapsed = performance.now() - start) < shortestSample);
      seconds.push(elapsed / runs / 1000);
    }
    // A page in the background is slowed down, so what it timed there is timed again.
    if (!document.hidden) return { seconds };
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    return agent.burst({ model, calls });
  },

  async clear() {
    for (const { session } of models.splice(0)) await session.release();
    return {};
  },
};

async function exchange(answer, retries = RETRIES) {
  const post = { method: "POST", headers: { "X-Page": page, "X-Seen": seen }, body: JSON.stringify(answer) };
  let response, request;
  try {
    response = await fetch("work", post);
    request = response.ok && (await response.json());
  } catch (error) { // A screen that locks, or a gap in the Wi-Fi, breaks the exchange.
    if (!retries) throw error;
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
    return exchange(answer, retries - 1);
  }
  if (!response.ok) throw Error(response.status === 409 ? "Another page is doing the work." : response.statusText);
  seen = request?.number ?? seen;
  return request;
}

navigator.wakeLock?.request().catch(() => {});
try {
  let request = await exchange(null);
  while (request?.do !== "finish") {
    say(request ? "Timing." : "Waiting for the next models.");
    const work = async () => agent[request.do](request);
    request = await exchange(request && (await work().catch((error) => ({ error: String(error) }))));
  }
  say("Done. You can close this page.");
  exchange({}, 0).catch(() => {});
} catch (error) {
  say(`The connection has ended. ${error.message}`);
}
