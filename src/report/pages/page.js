// What the pages share. A user's text reaches a page only as text nodes, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) node.append(child);
  return node;
}

const note = (text) => element("p", { className: "faint" }, text);
const swatch = (color) => element("span", { className: "swatch", style: `background: ${color}` });
const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// `columns` are {name, number}, and a row is an array of cells.
function tableRow(tag, columns, cells) {
  return element("tr", {}, cells.map((cell, i) => element(tag, { className: columns[i].number ? "number" : "" }, cell)));
}

function table(columns, rows) {
  const head = element("thead", {}, tableRow("th", columns, columns.map((column) => column.name)));
  return element("table", {}, head, element("tbody", {}, rows.map((row) => tableRow("td", columns, row))));
}

const tooltip = document.body.appendChild(element("div", { className: "tooltip", hidden: true }));

function showTooltip(event, lines) {
  tooltip.hidden = !lines;
  if (!lines) return;
  tooltip.replaceChildren(...lines.map((line, i) => element("div", { style: i ? "" : "font-weight: 600" }, line)));
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = event.clientX + 16 + width > innerWidth ? event.clientX - 16 - width : event.clientX + 16;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - height)}px`;
}

// About `count` round numbers from low to high, as multiples of `unit`.
function roundTicks(low, high, count, unit = 1, leastStep = 0) {
  const rough = (high - low) / unit / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough) * power * unit, leastStep);
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high && ticks.length <= 2 * count; ++i) ticks.push(i * step);
  return ticks;
}

// A canvas with two axes. Dragging over it zooms, and a double click shows all again.
//   axes()              gives {x, y}, each {low, high, ticks, label(value)}
//   paint(context, at)  draws; at.x and at.y turn values into pixels
//   describe(x, y)      gives the tooltip's lines, if any
//   zoom(range)         is told [low, high] of the x axis, or null
class Chart {
  static all = new Set();
  static margin = { left: 72, right: 16, top: 10, bottom: 26 };

  static drawAll() {
    for (const chart of Chart.all) {
      if (chart.canvas.isConnected) chart.draw();
      else Chart.all.delete(chart);
    }
  }

  constructor(title, height, behaviour) {
    Object.assign(this, behaviour);
    this.canvas = element("canvas", { style: `height: ${height}px`, role: "img", ariaLabel: title });
    this.drag = null;
    this.canvas.onpointerdown = (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    this.canvas.onpointermove = (event) => this.move(event);
    this.canvas.onpointerup = () => this.release();
    this.canvas.onpointerleave = (event) => showTooltip(event, null);
    this.canvas.ondblclick = () => this.zoom(null);
    Chart.all.add(this);
  }

  move(event) {
    if (this.drag) {
      this.drag[1] = event.offsetX;
      this.draw();
    }
    showTooltip(event, this.drag ? null : this.describe(this.value.x(event.offsetX), this.value.y(event.offsetY)));
  }

  release() {
    const drag = this.drag;
    this.drag = null;
    if (drag && Math.abs(drag[0] - drag[1]) > 5) this.zoom(drag.map(this.value.x).sort((a, b) => a - b));
    else this.draw();
  }

  draw() {
    const { clientWidth, clientHeight } = this.canvas;
    this.canvas.width = clientWidth * devicePixelRatio;
    this.canvas.height = clientHeight * devicePixelRatio;
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const { left, right, top, bottom } = Chart.margin;
    const width = clientWidth - left - right, height = clientHeight - top - bottom;
    const { x, y } = this.axes();
    const at = {
      x: (value) => left + ((value - x.low) / (x.high - x.low)) * width,
      y: (value) => top + ((y.high - value) / (y.high - y.low)) * height,
    };
    this.value = {
      x: (pixel) => x.low + Math.min(Math.max((pixel - left) / width, 0), 1) * (x.high - x.low),
      y: (pixel) => y.high - ((pixel - top) / height) * (y.high - y.low),
    };

    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    context.fillStyle = themeColor("line");
    for (const tick of y.ticks) context.fillRect(left, Math.round(at.y(tick)), width, 1);
    for (const tick of x.ticks) context.fillRect(Math.round(at.x(tick)), top, 1, height + 4);
    context.fillStyle = themeColor("faint");
    context.textAlign = "right";
    for (const tick of y.ticks) context.fillText(y.label(tick), left - 8, at.y(tick));
    context.textAlign = "center";
    for (const tick of x.ticks) {
      const label = x.label(tick);
      context.fillText(label, Math.min(at.x(tick), clientWidth - context.measureText(label).width / 2), top + height + 15);
    }

    context.beginPath();
    context.rect(left - 9, 0, width + 18, top + height);
    context.clip();
    this.paint(context, at);
    if (!this.drag) return;
    context.fillStyle = "#8884";
    context.fillRect(this.drag[0], top, this.drag[1] - this.drag[0], height);
  }
}

addEventListener("resize", Chart.drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", Chart.drawAll);
