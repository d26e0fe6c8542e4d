// The page: a picture is dropped, pasted, chosen or drawn, and the model's best classes are shown.
import { load } from "./model.mjs";

const SHOWN = 5;
const SIDE = 640; // of the canvas, in pixels
const $ = (selector) => document.querySelector(selector);

function say(text, isError = false) {
  $("#status").textContent = text;
  $("#status").classList.toggle("error", isError);
}

// Draws a picture as `tritlab run` reads it: on white, and stretched or cut to the model's shape.
function show(picture, context, crop) {
  const { width, height } = context.canvas;
  const scale = Math.min(picture.width / width, picture.height / height) * crop;
  const [across, down] = crop ? [width * scale, height * scale] : [picture.width, picture.height];
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, (picture.width - across) / 2, (picture.height - down) / 2, across, down, 0, 0, width, height);
}

// Returns the canvas as the model's input, channels first.
function inputOf(canvas, [channels, height, width], { white = 255, mean = [0], std = [1] }) {
  const small = new OffscreenCanvas(width, height).getContext("2d");
  small.imageSmoothingQuality = "high";
  small.drawImage(canvas, 0, 0, width, height);
  const { data } = small.getImageData(0, 0, width, height);
  return Float32Array.from({ length: channels * height * width }, (_, i) => {
    const [channel, at] = [Math.floor(i / (height * width)), 4 * (i % (height * width))];
    const value = channels === 3 ? data[at + channel] : Math.round(0.299 * data[at] + 0.587 * data[at + 1] + 0.114 * data[at + 2]);
    return ((value * white) / 255 - mean[channel % mean.length]) / std[channel % std.length];
  });
}

// Scores that already are probabilities stay as they are.
function sharesOf(scores) {
  const total = (values) => values.reduce((a, b) => a + b, 0);
  if (scores.every((x) => x >= 0) && Math.abs(total(scores) - 1) < 1e-3) return scores;
  if (scores.length === 1) return scores.map((x) => 1 / (1 + Math.exp(-x)));
  const best = scores.reduce((a, b) => Math.max(a, b));
  const weights = scores.map((x) => Math.exp(x - best));
  const sum = total(weights);
  return weights.map((x) => x / sum);
}

function row(name, share) {
  const [item, label, figure, bar] = ["li", "bdi", "span", "div"].map((tag) => document.createElement(tag));
  label.textContent = name;
  figure.textContent = `${(100 * share).toFixed(1)}%`;
  bar.style.setProperty("--share", figure.textContent);
  item.append(label, figure, bar);
  return item;
}

function start(model, shape) {
  const canvas = $("canvas");
  const scale = SIDE / Math.max(shape[1], shape[2]);
  [canvas.width, canvas.height] = [shape[2], shape[1]].map((side) => Math.max(1, Math.round(side * scale)));
  const context = canvas.getContext("2d");
  const how = model.preprocessing ?? {};
  const hint = "Drop a picture here, or draw one. It stays on this device.";
  let [paper, ink] = shape[0] === 1 ? ["black", "white"] : ["white", "black"];

  function classify() {
    const [input, begun] = [inputOf(canvas, shape, how), performance.now()];
    const shares = sharesOf(Array.from(model.run(input)));
    say(`${hint} The model took ${(performance.now() - begun).toFixed(1)} ms.`);
    const best = [...shares.keys()].sort((a, b) => shares[b] - shares[a]).slice(0, SHOWN);
    $("#answers").replaceChildren(...best.map((i) => row(model.classes?.[i] ?? `class ${i}`, shares[i])));
  }

  function cover(colour, operation) {
    Object.assign(context, { fillStyle: colour, globalCompositeOperation: operation });
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.globalCompositeOperation = "source-over";
  }

  function clear() {
    cover(paper, "source-over");
    $("#answers").replaceChildren();
    say(hint);
  }

  async function open(file) {
    if (!file) return;
    const picture = await createImageBitmap(file).catch(() => null);
    if (!picture) return say(`${file.name} is not a picture that this browser can read.`, true);
    show(picture, context, how.crop);
    classify();
  }

  let pen = null;
  function draw(event) {
    const ratio = canvas.width / canvas.clientWidth;
    const to = [event.offsetX * ratio, event.offsetY * ratio];
    Object.assign(context, { strokeStyle: ink, lineWidth: Math.max(SIDE / 40, 2 * Math.min(scale, 40)), lineCap: "round" });
    context.beginPath();
    context.moveTo(...(pen ?? to));
    context.lineTo(...to);
    context.stroke();
    pen = to;
  }
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    draw(event);
  };
  canvas.onpointermove = (event) => pen && draw(event);
  canvas.onpointerup = canvas.onpointercancel = () => {
    pen = null;
    classify();
  };

  $("#clear").onclick = clear;
  $("#invert").onclick = () => {
    [paper, ink] = [ink, paper];
    cover("white", "difference");
    classify();
  };
  $("#choose").onclick = () => $("#file").click();
  $("#file").onchange = ({ target }) => open(target.files[0]).finally(() => (target.value = ""));
  document.onpaste = (event) => open(event.clipboardData.files[0]);
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    if (event.type === "drop") open(event.dataTransfer.files[0]);
  };
  $("main").hidden = false;
  clear();
}

try {
  say("Loading the model…");
  const model = await load();
  const [{ shape, type }, ...others] = model.inputs;
  const isPicture = !others.length && !model.lengths && type === "float32" && shape.length === 3 && [1, 3].includes(shape[0]);
  const [scores, ...rest] = model.outputs;
  if (isPicture && !model.preprocessing?.task && !rest.length && scores.type === "float32" && scores.shape.slice(1).every((side) => side === 1)) {
    start(model, shape);
  } else {
    const list = (ports) => ports.map((x) => `${x.name} (${x.type})`).join(", ");
    $("h1").textContent = document.title = "The model is loaded";
    say(`It takes ${list(model.inputs)} and gives ${list(model.outputs)}. This page can only classify pictures, so call it from your own code: model.d.mts tells how.`);
  }
} catch (error) {
  say(`The model could not be loaded: ${error.message}`, true);
}
