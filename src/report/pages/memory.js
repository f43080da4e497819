// The page of `cortado memory --output`.

const partColors = {
  weights: "#4e79a7", gradients: "#e15759", history: "#9cc0e0", averages: "#d4a6c8", other_state: "#9c755f",
  activations: "#f2a03d", temporaries: "#59b3a9", workspace: "#b07aa1", staging: "#7cb855", gaps: "#bab0ac",
};
// What changes least lies lowest.
const stackingOrder = [
  "weights", "history", "averages", "other_state", "staging", "activations", "gradients", "temporaries", "workspace",
];
const stageColors = { forward: "#4e79a7", backward: "#e15759", update: "#bab0ac", recomputation: "#edc948" };
const partNames = Object.fromEntries(data.parts.map((part) => [part.key, part.name]));
const units = ["B", "KiB", "MiB", "GiB", "TiB"];

const unitOf = (bytes) => Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function formatBytes(bytes) {
  const unit = unitOf(bytes);
  return bytes ? `${(bytes / 1024 ** unit).toFixed([0, 1, 1, 2, 2][unit])} ${units[unit]}` : "\u2013";
}

function byteAxis(most) {
  const high = Math.max(most, 1), unit = unitOf(high);
  const label = (bytes) => `${Number((bytes / 1024 ** unit).toFixed(2))} ${units[unit]}`;
  return { low: 0, high, ticks: roundTicks(0, high, 6, 1024 ** unit), label };
}

function withTotal(node) {
  node.tBodies[0].lastChild.className = "total";
  return element("div", { className: "scrolls" }, node);
}

function partsSection() {
  const nets = data.nets.length > 1 ? data.nets : [];
  const columns = ["Job", "Share", ...nets.map((net) => net.name)].map((name) => ({ name, number: true }));
  const rows = data.parts.map(({ key, name, bytes }) => [
    [swatch(partColors[key]), name], formatBytes(bytes), bytes ? `${((100 * bytes) / data.total).toFixed(1)}%` : "",
    ...nets.map((net) => formatBytes(net.parts[key])),
  ]);
  rows.push(["Total", formatBytes(data.total), "", ...nets.map((net) => formatBytes(sum(Object.values(net.parts))))]);
  return element("section", {}, element("h2", {}, "At the peak"), withTotal(table([{ name: "" }, ...columns], rows)));
}

function caffeSection() {
  const rows = data.caffe.map((item) => [item.name, formatBytes(item.bytes)]);
  rows.push(["Total, estimated", formatBytes(sum(data.caffe.map((item) => item.bytes)))]);
  return element("section", {}, element("h2", {}, "What Caffe would allocate"),
    withTotal(table([{ name: "" }, { name: "Estimate", number: true }], rows)), note(data.caffe_sentence));
}

// The charts and the table of one net, which share a zoom and a chosen layer.
class NetView {
  constructor(net) {
    this.net = net;
    this.steps = net.steps.map(([layer, stage, op]) => ({ layer, stage, op }));
    this.tensors = net.tensors.map(([part, layer, what, shape, bytes, offset, first, last, counted]) =>
      ({ part, layer, what, shape, bytes, offset, first, last, counted }));
    this.live = this.liveBytesByPart();
    this.range = null;
    this.chosenLayer = null;
  }

  // What lies outside the arena is there at every op.
  liveBytesByPart() {
    const live = {};
    for (const key of stackingOrder) {
      const bytes = new Float64Array(this.steps.length + 1);
      for (const tensor of this.tensors) {
        if (tensor.part !== key) continue;
        bytes[tensor.counted] += tensor.bytes;
        bytes[tensor.last + 1] -= tensor.bytes;
      }
      for (let step = 1; step < bytes.length; ++step) bytes[step] += bytes[step - 1];
      const outside = this.net.parts[key] - bytes[this.net.peak_step];
      live[key] = bytes.map((inside) => inside + outside);
    }
    return live;
  }

  layerName(layer) { return layer < 0 ? "solver" : this.net.layers[layer].name; }

  stepAxis() {
    const [low, high] = this.range ?? [0, Math.max(this.steps.length, 1)];
    return { low, high, ticks: roundTicks(low, high, 12, 1, 1), label: String };
  }

  stepTitle(step) {
    const { layer, stage, op } = this.steps[step];
    return `Op ${step}: ${stage} of ${this.layerName(layer)} (${op})`;
  }

  chart(title, height, most, paint, describe) {
    const zoom = (range) => {
      this.range = range && [Math.floor(range[0]), Math.floor(range[0]) + Math.max(Math.ceil(range[1] - range[0]), 1)];
      Chart.drawAll();
    };
    const axes = () => ({ x: this.stepAxis(), y: byteAxis(most) });
    return new Chart(title, height, { axes, paint, describe, zoom }).canvas;
  }

  paintPeak(context, at) {
    const x = at.x(this.net.peak_step + 0.5), fitsRight = x + 40 < context.canvas.clientWidth - Chart.margin.right;
    context.fillStyle = themeColor("ink");
    context.fillRect(x - 0.5, Chart.margin.top, 1, at.y(0));
    return { x: x + (fitsRight ? 5 : -5), align: fitsRight ? "left" : "right" };
  }

  paintAreas(context, at) {
    let below = new Float64Array(this.steps.length);
    for (const [key, bytes] of Object.entries(this.live)) {
      const above = below.map((base, step) => base + bytes[step]);
      context.beginPath();
      above.forEach((top, step) => [step, step + 1].forEach((x) => context.lineTo(at.x(x), at.y(top))));
      for (let step = below.length - 1; step >= 0; --step) {
        [step + 1, step].forEach((x) => context.lineTo(at.x(x), at.y(below[step])));
      }
      context.fillStyle = partColors[key];
      context.fill();
      below = above;
    }
    // Updates are spread among the other ops, and would only speckle the strip.
    let stage = "forward";
    this.steps.forEach((step, i) => {
      if (step.stage !== "update") stage = step.stage;
      context.fillStyle = stageColors[stage];
      context.fillRect(at.x(i), 0, at.x(i + 1) - at.x(i) + 0.5, 5);
    });
    const label = this.paintPeak(context, at);
    context.textAlign = label.align;
    context.fillText("peak", label.x, Chart.margin.top + 7);
  }

  describeStep(x) {
    const step = Math.min(Math.floor(x), this.steps.length - 1);
    if (step < 0) return null;
    const parts = Object.entries(this.live).filter(([, bytes]) => bytes[step] > 0).reverse();
    return [this.stepTitle(step), `${formatBytes(sum(parts.map(([, bytes]) => bytes[step])))} in use`,
      ...parts.map(([key, bytes]) => [swatch(partColors[key]), `${partNames[key]}: ${formatBytes(bytes[step])}`])];
  }

  paintBoxes(context, at) {
    const paper = themeColor("paper"), ink = themeColor("ink");
    context.textAlign = "left";
    for (const tensor of this.tensors) {
      const x = at.x(tensor.first), y = at.y(tensor.offset + tensor.bytes);
      const width = at.x(tensor.last + 1) - x, height = at.y(tensor.offset) - y;
      const isChosen = tensor.layer === this.chosenLayer;
      context.globalAlpha = this.chosenLayer === null || isChosen ? 1 : 0.25;
      context.fillStyle = partColors[tensor.part];
      context.fillRect(x, y, width, height);
      context.lineWidth = isChosen ? 1.5 : Math.min(1, width / 6, height / 6);
      context.strokeStyle = isChosen ? ink : paper;
      context.strokeRect(x, y, width, height);
      const name = this.layerName(tensor.layer), start = Math.max(x, Chart.margin.left) + 4;
      if (height < 13 || start + context.measureText(name).width + 3 > x + width) continue;
      context.fillStyle = "#1f2328";
      context.fillText(name, start, y + height / 2);
    }
    context.globalAlpha = 1;
    this.paintPeak(context, at);
  }

  describeBox(x, y) {
    const tensor = this.tensors.findLast(({ first, last, offset, bytes }) =>
      first <= x && x < last + 1 && offset <= y && y < offset + bytes);
    return tensor && [`${this.layerName(tensor.layer)}: ${tensor.what}`, `${formatBytes(tensor.bytes)}, ${tensor.shape}`,
      [swatch(partColors[tensor.part]), partNames[tensor.part]], `Ops ${tensor.first} to ${tensor.last}`];
  }

  layerTable(boxes) {
    const bytes = (name, key) => ({ name, key, number: true, show: formatBytes });
    const columns = [{ name: "#", key: "index", number: true }, { name: "Layer", key: "name" },
      { name: "Type", key: "type" }, { name: "Top", key: "top" }, bytes("State", "state_bytes"),
      bytes("Kept for backward", "kept_bytes"), bytes("Alive at the peak", "peak_bytes"),
      bytes("Workspace", "workspace_bytes")];
    const layers = this.net.layers.map((layer, index) => ({ ...layer, index }));
    const body = element("tbody", {});
    for (const layer of layers) {
      layer.row = tableRow("td", columns, columns.map((column) => (column.show ?? String)(layer[column.key])));
      layer.row.className = "choosable";
      layer.row.onclick = () => {
        this.chosenLayer = this.chosenLayer === layer.index ? null : layer.index;
        for (const other of layers) other.row.classList.toggle("chosen", other.index === this.chosenLayer);
        Chart.drawAll();
        if (this.chosenLayer !== null) boxes.scrollIntoView({ block: "nearest", behavior: "smooth" });
      };
    }
    const sortBy = (i) => {
      const { key, show } = columns[i], before = head.children[i].getAttribute("aria-sort");
      const descending = before ? before === "ascending" : Boolean(show);
      for (const cell of head.children) cell.removeAttribute("aria-sort");
      head.children[i].setAttribute("aria-sort", descending ? "descending" : "ascending");
      const order = (a, b) => (a[key] > b[key]) - (a[key] < b[key]);
      layers.sort((a, b) => (descending ? order(b, a) : order(a, b)) || a.index - b.index);
      for (const layer of layers) body.append(layer.row);
    };
    const head = tableRow("th", columns, columns.map(({ name }, i) => element("button", { onclick: () => sortBy(i) }, name)));
    sortBy(columns.findIndex((column) => column.key === "peak_bytes"));
    const filter = element("input", { type: "search", placeholder: "Filter by name or type" });
    filter.oninput = () => layers.forEach((layer) => {
      layer.row.hidden = !`${layer.name} ${layer.type}`.toLowerCase().includes(filter.value.toLowerCase());
    });
    return [element("div", { className: "controls" }, filter),
      element("div", { className: "scrolls" }, element("table", {}, element("thead", {}, head), body))];
  }

  nodes() {
    const total = sum(Object.values(this.net.parts));
    const areas = this.chart("Memory over the step", 300, total * 1.08, this.paintAreas.bind(this), this.describeStep.bind(this));
    const boxes = this.chart("The arena", 520, this.net.arena, this.paintBoxes.bind(this), this.describeBox.bind(this));
    const stages = Object.keys(stageColors).filter((name) => name !== "update" && this.steps.some((step) => step.stage === name));
    return [
      element("h2", {}, "Memory over the step"),
      note(`${this.steps.length ? `The peak is at ${this.stepTitle(this.net.peak_step).replace("Op", "op")}. ` : ""}` +
        "Drag to zoom, and double-click to see all."),
      element("p", { className: "faint" }, "The strip above the chart:", stages.flatMap((name) => ["\u2003", swatch(stageColors[name]), name])),
      areas,
      element("h2", {}, `The arena: ${formatBytes(this.net.arena)}`),
      note("Each box is a tensor: its ops from left to right, its addresses from bottom to top. Point at one for details."),
      boxes,
      element("h2", {}, "Layers"),
      note("Click a heading to sort, or a row to mark its tensors in the arena. A fused value counts for one of its layers."),
      ...this.layerTable(boxes),
    ];
  }
}

const netSection = element("section", {});
function showNet(index) {
  netSection.replaceChildren(...new NetView(data.nets[index]).nodes());
  Chart.drawAll();
}

main.append(
  element("h1", {}, formatBytes(data.total)),
  note(`${data.title}: ${data.total.toLocaleString("en")} bytes. ${data.budget} ${data.host_layers}`),
  element("div", { className: "bar" }, data.parts.map(({ key, name, bytes }) =>
    element("div", { title: `${name}: ${formatBytes(bytes)}`, style: `flex: ${bytes} 0 0; background: ${partColors[key]}` }))),
  element("div", { className: "beside" }, partsSection(), caffeSection()));
if (data.nets.length > 1) {
  const choice = element("select", { onchange: () => showNet(choice.selectedIndex) },
    data.nets.map((net) => element("option", {}, net.name)));
  choice.selectedIndex = data.largest_net;
  main.append(element("label", { className: "controls" }, "The nets take turns in one arena. Show", choice));
}
main.append(netSection);
showNet(data.largest_net);
