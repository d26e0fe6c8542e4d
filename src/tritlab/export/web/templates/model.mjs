// Runs the model of this folder, in a browser or in Node 20. Written by `tritlab export`; model.d.mts has the types.

const MAGIC = "TRITWASM";
const VERSION = 1;
const MOST_BYTES = 1 << 24; // of a batch that is copied at a time, so that memory does not grow with it
const TYPES = {
  float32: { array: Float32Array, code: 0 },
  bool: { array: Uint8Array, code: 2 },
  int32: { array: Int32Array, code: 3 },
};
const FAILURES = {
  1: "an input holds NaN, infinity or a number too large for float32.",
  2: "there is not enough memory for this model.",
  3: "an integer reaches 16,777,216 in magnitude, or an index lies outside its table.",
};

export async function load(folder = new URL(".", import.meta.url)) {
  const base = new URL(String(folder).replace(/\/?$/, "/"), globalThis.location?.href ?? import.meta.url);
  const [json, image, code] = await Promise.all(
    ["model.json", "model.bin", "tritlab.wasm"].map((name) => read(new URL(name, base))),
  );
  const facts = JSON.parse(new TextDecoder().decode(json));
  if (facts.version !== VERSION || new TextDecoder().decode(image.subarray(0, 8)) !== MAGIC) {
    throw new Error("model.json and model.bin were not exported with this model.mjs.");
  }
  if (image.length !== facts.bytes) {
    throw new Error(`model.bin has ${image.length} bytes, and should have ${facts.bytes}.`);
  }
  if (!WebAssembly.validate(code)) {
    throw new Error("tritlab.wasm is damaged, or this engine has no WebAssembly SIMD.");
  }
  const { instance } = await WebAssembly.instantiate(code);
  return new Model(facts, new Core(instance.exports, image));
}

async function read(url) {
  if (url.protocol === "file:" && globalThis.process?.versions?.node) {
    const name = "node:fs/promises"; // not a literal, so that bundlers leave it alone
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ name)).readFile(url);
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot load ${url}: ${response.status} ${response.statusText}`);
  return new Uint8Array(await response.arrayBuffer());
}

// The runtime with a plan in its memory. That memory moves as it grows, so no view of it is kept.
class Core {
  #exports;
  #session;
  #room = { at: 0, bytes: 0 };

  constructor(exports, image) {
    this.#exports = exports;
    exports._initialize();
    const start = this.#allocate(image.length);
    this.#view(Uint8Array, start, image.length).set(image);
    const words = this.#view(Uint32Array, start, image.length >>> 2);
    const [plan, table, count] = words.subarray(3, 6);
    for (const place of words.subarray(table / 4, table / 4 + count)) words[place / 4] += start;
    this.#session = exports.open(start + plan);
    if (!this.#session) throw new RangeError(FAILURES[2]);
  }

  // Each port has its `type`, its `size` for one input, and its `data` for all of them.
  run(inputs, outputs, count, length) {
    const ports = [...inputs, ...outputs];
    const bytesOf = (port) => port.size * TYPES[port.type].array.BYTES_PER_ELEMENT;
    const most = Math.min(count, Math.ceil(MOST_BYTES / ports.reduce((sum, port) => sum + bytesOf(port), 1)));
    const starts = [8 * ports.length];
    for (const port of ports) starts.push(starts.at(-1) + 8 * Math.ceil((most * bytesOf(port)) / 8));
    const at = this.#reserve(starts.at(-1));
    const table = ports.flatMap((port, i) => [at + starts[i], TYPES[port.type].code]);
    this.#view(Uint32Array, at, table.length).set(table);

    for (let first = 0; first < count; first += most) {
      const rows = Math.min(most, count - first);
      const inside = (port, i) => this.#view(TYPES[port.type].array, at + starts[i], rows * port.size);
      inputs.forEach((x, i) => inside(x, i).set(x.data.subarray(first * x.size, (first + rows) * x.size)));
      const status = this.#exports.run(this.#session, at, rows, length);
      if (status) throw new RangeError(FAILURES[status]);
      outputs.forEach((y, i) => y.data.set(inside(y, inputs.length + i), first * y.size));
    }
  }

  #view(array, at, length) {
    return new array(this.#exports.memory.buffer, at, length);
  }

  #allocate(bytes) {
    const at = bytes < 2 ** 32 ? this.#exports.allocate(bytes) >>> 0 : 0;
    if (!at) throw new RangeError(FAILURES[2]);
    return at;
  }

  #reserve(bytes) {
    if (bytes > this.#room.bytes) {
      const at = this.#allocate(bytes);
      this.#exports.release(this.#room.at);
      this.#room = { at, bytes };
    }
    return this.#room.at;
  }
}

class Model {
  #core;
  #isFlat;

  constructor(facts, core) {
    const { inputs, outputs, lengths, classes, preprocessing } = facts;
    Object.assign(this, { inputs, outputs, lengths, classes, preprocessing });
    this.#core = core;
    this.#isFlat = facts.flat;
    this.run = this.run.bind(this);
  }

  run(given, length) {
    length = this.lengths ? checkedLength(length, ...this.lengths) : 0;
    const values = this.#isFlat ? [given] : named(given, this.inputs);
    const inputs = this.inputs.map((port, i) => filled(port, values[i], length, this.#isFlat));
    const { count } = inputs[0];
    const other = inputs.find((x) => x.count !== count);
    if (other) {
      throw new RangeError(`the batches differ: ${inputs[0].name} holds ${count}, and ${other.name} ${other.count}.`);
    }
    const outputs = this.outputs.map(({ name, type, shape }) => {
      const size = product(sidesAt(shape, length));
      return { name, type, size, data: new TYPES[type].array(count * size) };
    });
    this.#core.run(inputs, outputs, count, length);
    return this.#isFlat ? outputs[0].data : Object.fromEntries(outputs.map((y) => [y.name, y.data]));
  }
}

const product = (sides) => sides.reduce((a, b) => a * b, 1);
const sidesAt = (shape, length) => shape.map((side) => [side].flat().reduceRight((sum, term) => sum * length + term));

function checkedLength(length, shortest, longest) {
  if (Number.isInteger(length) && length >= shortest && length <= longest) return length;
  throw new RangeError(`the length of the sequences must be a whole number from ${shortest} to ${longest}, not ${length}.`);
}

function named(given, ports) {
  const names = ports.map((port) => port.name);
  const isObject = typeof given === "object" && given !== null && !Array.isArray(given) && !ArrayBuffer.isView(given);
  const keys = isObject ? Object.keys(given) : [];
  if (keys.length === names.length && names.every((name) => keys.includes(name))) return names.map((name) => given[name]);
  const found = isObject ? `, not ${JSON.stringify(keys)}` : "";
  throw new TypeError(`this model takes an object with the tensors ${JSON.stringify(names)}${found}.`);
}

// Returns an input as a port of its own type. An integer or a boolean must not change on the way.
function filled({ name, type, shape }, values, length, isFlat) {
  const what = isFlat ? "the input" : `the tensor ${JSON.stringify(name)}`;
  const isTyped = ArrayBuffer.isView(values) && !(values instanceof DataView);
  if (!isTyped && !(Array.isArray(values) && values.every((x) => ["number", "boolean", "bigint"].includes(typeof x)))) {
    throw new TypeError(`${what} must be a flat array of numbers, such as a ${TYPES[type].array.name}.`);
  }
  const sides = sidesAt(shape, length);
  const size = product(sides);
  if (values.length === 0 || values.length % size) {
    const each = sides.length > 1 ? `${size} (${sides.join(" × ")})` : size;
    throw new RangeError(`${what} has ${values.length} values, and the model takes ${each} for each input.`);
  }
  const { array } = TYPES[type];
  const data = values instanceof array ? values : array.from(values, Number);
  const wrong = type === "float32" ? -1 : data.findIndex((x, i) => x != values[i] || (type === "bool" && x > 1));
  if (wrong >= 0) {
    throw new RangeError(`${what} must hold ${type === "bool" ? "0 or 1" : "32-bit integers"}, not ${values[wrong]}.`);
  }
  return { name, type, size, data, count: values.length / size };
}
