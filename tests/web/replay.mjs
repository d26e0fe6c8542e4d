// Runs the cases that test_web.py wrote, in Node or in a page. Returns each one's outputs, as their bytes in Base64.
const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };

const decoded = ({ type, data }) => new ARRAYS[type](Uint8Array.from(atob(data), (c) => c.charCodeAt(0)).buffer);
const encoded = (array) => btoa(Array.from(new Uint8Array(array.buffer), (b) => String.fromCharCode(b)).join(""));

export async function replay(cases) {
  const { load } = await import("./0/model.mjs");
  const results = [];
  for (const { folder, isFlat, inputs, length } of cases) {
    const model = await load(new URL(folder, import.meta.url));
    const given = Object.fromEntries(model.inputs.map(({ name }, i) => [name, decoded(inputs[i])]));
    const outputs = isFlat ? { [model.outputs[0].name]: model.run(decoded(inputs[0])) } : model.run(given, length);
    results.push(model.outputs.map(({ name }) => encoded(outputs[name])));
  }
  return results;
}
