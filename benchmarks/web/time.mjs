// Times an export and ONNX files in turns, on one thread. It runs in Node and in a page, with the same files.
import { load } from "./site/model.mjs";

export async function measure(ort, read, rounds) {
  ort.env.wasm.numThreads = 1;
  const model = await load();
  const shape = [1, ...model.inputs[0].shape];
  const x = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => (i * 7919) % 256);
  const calls = { tritlab: async () => model.run(x) };
  for (const kind of ["int8", "float32"]) {
    const session = await ort.InferenceSession.create(await read(`${kind}.onnx`), { executionProviders: ["wasm"] });
    calls[kind] = () => session.run({ x: new ort.Tensor("float32", x, shape) });
  }
  const times = Object.fromEntries(Object.keys(calls).map((name) => [name, []]));
  for (let round = -5; round < rounds; round++) { // the first let the engine optimise
    for (const [name, call] of Object.entries(calls)) {
      const start = performance.now();
      await call();
      if (round >= 0) times[name].push(performance.now() - start);
    }
  }
  return times;
}
