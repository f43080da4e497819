// The page of `cortado report`.

const runColors = ["#3572b0", "#e8710a", "#2e9e5b", "#d43d51", "#8e5fc4", "#12a5b8", "#c9a400", "#d863a9", "#8c6248"];
const view = { axis: "iterations", smoothing: 0, logarithmic: false, range: null };

const { runs, review } = data;
runs.forEach((run, i) => {
  Object.assign(run, { color: runColors[i % runColors.length], shown: true });
  for (const series of run.series) series.run = run;
});
const allSeries = runs.flatMap((run) => run.series);

const formatNumber = (value) => (value === null ? "not finite" : String(Number(value.toPrecision(4))));
const formatTick = (value) => (value && Math.abs(value) < 1e-4 ? value.toExponential(1).replace(".0", "") : formatNumber(value));
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const netName = (series) => series.test || "train";

function formatTime(seconds) {
  const [size, unit] = timeUnit(seconds);
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}
function timeUnit(seconds) { return seconds >= 7200 ? [3600, "h"] : seconds >= 180 ? [60, "min"] : [1, "s"]; }

// An exponential mean, corrected for its start. Only training is noisy enough to need it.
function smoothed(series) {
  if (series.test || series.kind === "rate") return series.values;
  let mean = 0, weight = 0;
  return series.values.map((value) => {
    if (value === null) return null;
    mean = view.smoothing * mean + value;
    weight = view.smoothing * weight + 1;
    return mean / weight;
  });
}

function xAxis() {
  const ends = allSeries.filter((series) => series.run.shown).map((series) => series[view.axis].at(-1));
  const [low, high] = view.range ?? [0, Math.max(most(ends), 0) || 1];
  if (view.axis === "iterations") {
    return { low, high, ticks: roundTicks(low, high, 7, 1, 1), label: (value) => value.toLocaleString("en") };
  }
  const [size, unit] = timeUnit(high);
  return { low, high, ticks: roundTicks(low, high, 7, size), label: (value) => `${formatNumber(value / size)} ${unit}` };
}

function logarithmicTicks(low, high) {
  const factors = high - low > 3 ? [1] : high - low > 1 ? [1, 2, 5] : null;
  if (!factors) return roundTicks(10 ** low, 10 ** high, 6).map(Math.log10);
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 8)) {
    ticks.push(...factors.map((factor) => power + Math.log10(factor)));
  }
  return ticks.filter((tick) => low <= tick && tick <= high);
}

// All runs' series of one quantity.
class Quantity {
  constructor(members) {
    this.members = members;
    ({ name: this.name, kind: this.kind } = members[0]);
  }

  get shown() { return this.members.filter((series) => series.run.shown); }
  get isLogarithmic() { return view.logarithmic && (this.kind !== "output" || /loss/i.test(this.name)); }

  // Null for what the axis has no place for.
  height(value) { return value === null || !this.isLogarithmic ? value : value > 0 ? Math.log10(value) : null; }

  axes() {
    const x = xAxis();
    const heights = this.shown.flatMap((series) => smoothed(series)
      .filter((_, i) => x.low <= series[view.axis][i] && series[view.axis][i] <= x.high)
      .map((value) => this.height(value)).filter((height) => height !== null));
    let [low, high] = heights.length ? [least(heights), most(heights)] : [0, 1];
    const margin = 0.05 * (high - low || Math.abs(high) || 1);
    [low, high] = [low >= 0 && !this.isLogarithmic ? Math.max(low - margin, 0) : low - margin, high + margin];
    const ticks = this.isLogarithmic ? logarithmicTicks(low, high) : roundTicks(low, high, 7);
    return { x, y: { low, high, ticks, label: (tick) => formatTick(this.isLogarithmic ? 10 ** tick : tick) } };
  }

  paintLine(context, at, series, values) {
    context.beginPath();
    let isBroken = true;
    values.forEach((value, i) => {
      const height = this.height(value);
      if (height !== null) context[isBroken ? "moveTo" : "lineTo"](at.x(series[view.axis][i]), at.y(height));
      isBroken = height === null;
    });
    context.stroke();
  }

  paint(context, at) {
    const hasTests = this.members.some((series) => series.test);
    context.lineJoin = "round";
    for (const series of this.shown.sort((a, b) => Boolean(a.test) - Boolean(b.test))) {
      context.strokeStyle = context.fillStyle = series.run.color;
      context.lineWidth = 1;
      context.globalAlpha = 0.15;
      if (view.smoothing > 0) this.paintLine(context, at, series, series.values);
      context.lineWidth = series.test || !hasTests ? 2 : 1.2;
      context.globalAlpha = series.test || !hasTests ? 1 : 0.6;
      context.setLineDash(series.test.includes("#") ? [6, 4] : []);
      this.paintLine(context, at, series, smoothed(series));
      context.setLineDash([]);
      context.globalAlpha = 1;
      series.values.forEach((value, i) => {
        const x = at.x(series[view.axis][i]), height = this.height(value);
        if (value === null) context.fillText("\u00d7", x, Chart.margin.top);
        if (height !== null && series.test === "test" && series.iterations[i] === series.run.best?.iteration) {
          context.beginPath();
          context.arc(x, at.y(height), 7, 0, 2 * Math.PI);
          context.stroke();
        }
        if (height === null || series.values.length > (series.test ? 100 : 1)) return;
        context.beginPath();
        context.arc(x, at.y(height), 3, 0, 2 * Math.PI);
        context.fill();
      });
    }
  }

  describe(x) {
    const lines = this.shown.map((series) => {
      const places = series[view.axis];
      const i = places.reduce((best, place, k) => (Math.abs(place - x) < Math.abs(places[best] - x) ? k : best), 0);
      const name = runs.length > 1 ? `${series.run.name}, ${netName(series)}` : netName(series);
      return [swatch(series.run.color), `${name}: ${formatNumber(series.values[i])} at ${series.iterations[i].toLocaleString("en")}`];
    });
    return lines.length ? [this.name, ...lines] : null;
  }

  section() {
    const zoom = (range) => update({ range: range && range[1] > range[0] ? range : null });
    const behaviour = { axes: () => this.axes(), paint: this.paint.bind(this), describe: this.describe.bind(this), zoom };
    const isMain = this.kind === "loss";
    return element("section", { style: isMain ? "grid-column: 1 / -1" : "" }, element("h2", {}, this.name),
      new Chart(this.name, isMain ? 380 : 280, behaviour).canvas);
  }
}

function update(changes) {
  Object.assign(view, changes);
  Chart.drawAll();
}

function findQuantities() {
  const groups = new Map();
  for (const series of allSeries) {
    const key = `${["loss", "output", "rate"].indexOf(series.kind)} ${series.name}`;
    groups.set(key, [...(groups.get(key) ?? []), series]);
  }
  return [...groups.keys()].sort().map((key) => new Quantity(groups.get(key)));
}

// Each run's last figures: the train loss, and all that the tests measure.
function summary(quantities) {
  const figures = quantities.flatMap((quantity) => [...new Set(quantity.members.map(netName))]
    .filter((net) => net !== "train" || quantity.kind === "loss").map((net) => ({ quantity, net })));
  const names = figures.map(({ quantity, net }) => `${net} ${quantity.kind === "loss" ? "loss" : quantity.name}`);
  const hasBest = runs.some((run) => run.best);
  if (hasBest) names.push("Best test");
  const describeBest = (best) =>
    (best ? `${best.name} ${formatNumber(best.value)} at ${formatCount(best.iteration)}` : "\u2013");
  const rows = runs.map((run) => {
    const toggle = element("input", { type: "checkbox", checked: true });
    toggle.onchange = () => {
      run.shown = toggle.checked;
      Chart.drawAll();
    };
    const last = (key) => most(run.series.map((series) => series[key].at(-1)));
    return [element("label", { title: run.name }, toggle, " ", swatch(run.color), run.name),
      last("iterations").toLocaleString("en"), last("seconds") ? formatTime(last("seconds")) : "\u2013",
      ...figures.map(({ quantity, net }) => {
        const series = quantity.members.find((member) => member.run === run && netName(member) === net);
        return series ? formatNumber(series.values.at(-1)) : "\u2013";
      }), ...(hasBest ? [describeBest(run.best)] : [])];
  });
  const columns = [{ name: "Run" }, ...["Iterations", "Time", ...names].map((name) => ({ name, number: true }))];
  return element("div", { className: "scrolls" }, table(columns, rows));
}

function controls() {
  const axis = element("select", { onchange: () => update({ axis: axis.value, range: null }) },
    element("option", { value: "iterations" }, "iteration"), element("option", { value: "seconds" }, "time"));
  const smoothing = element("input", { type: "range", min: 0, max: 2.5, step: 0.1, value: 0 });
  smoothing.oninput = () => update({ smoothing: 1 - 10 ** -smoothing.value });
  const logarithmic = element("input", { type: "checkbox", onchange: () => update({ logarithmic: logarithmic.checked }) });
  return element("div", { className: "controls" }, element("label", {}, "By ", axis),
    element("label", {}, "Smoothing ", smoothing), element("label", {}, logarithmic, " Logarithmic loss and rate"));
}

function runSections() {
  const quantities = findQuantities();
  return [element("h1", {}, runs.length > 1 ? "Training runs" : "Training run"),
    note("The last figures of each log, and its best test."), summary(quantities), controls(),
    note("Thin lines are training, and bold lines with dots are tests. A ring marks the best test, and \u00d7 a value " +
      "that is not finite. Drag to zoom, and double-click to see all."),
    element("div", { className: "columns" }, quantities.map((quantity) => quantity.section()))];
}

if (runs.length) main.append(...runSections());
if (review) main.append(...reviewSections(review, runs.length ? "h2" : "h1"));
Chart.drawAll();
