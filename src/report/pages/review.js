// The part of `cortado report` that shows where a model goes wrong.

const formatShare = (share) => `${(100 * share).toFixed(1)}%`;
const formatCount = (count) => count.toLocaleString("en");

// For each class: how often it is the label, the prediction, and both.
function classTotals(review) {
  const totals = Array.from({ length: review.classes }, (_, id) =>
    ({ id, name: review.names[id] ?? String(id), labels: 0, predictions: 0, hits: 0 }));
  for (const [label, predicted, count] of review.cells) {
    totals[label].labels += count;
    totals[predicted].predictions += count;
    if (label === predicted) totals[label].hits += count;
  }
  return totals;
}

function confusionSection(review, totals) {
  const mostClasses = 24;
  const errors = (each) => each.labels + each.predictions - 2 * each.hits;
  const shown = [...totals].sort((a, b) => errors(b) - errors(a)).slice(0, mostClasses).sort((a, b) => a.id - b.id);
  const counts = new Map(review.cells.map(([label, predicted, count]) => [`${label} ${predicted}`, count]));
  const cell = (label, predicted) => {
    const count = counts.get(`${label.id} ${predicted.id}`) ?? 0;
    const color = label === predicted ? "46 158 91" : "212 61 81";
    return element("td", {
      title: `${label.name} taken for ${predicted.name}`,
      style: count ? `background: rgb(${color} / ${0.12 + 0.6 * count / label.labels})` : "",
    }, count ? formatCount(count) : "");
  };
  const heading = (each) => element("th", { title: each.name }, element("span", {}, each.name));
  const head = element("tr", {}, element("td", {}), shown.map(heading), element("td", { className: "faint" }, "Right"));
  const rows = shown.map((label) => element("tr", {}, heading(label), shown.map((predicted) => cell(label, predicted)),
    element("td", {}, label.labels ? formatShare(label.hits / label.labels) : "\u2013")));
  const isWide = shown.length > 8 && shown.some((each) => each.name.length > 3);
  const matrix = element("table", { className: isWide ? "matrix turned" : "matrix" },
    element("thead", {}, head), element("tbody", {}, rows));
  const part = shown.length < totals.length ? ` These are the ${shown.length} of ${totals.length} classes that are confused most.` : "";
  return element("section", {}, element("h2", {}, "Confusion matrix"),
    note(`Rows are labels, and columns are predictions.${part}`), element("div", { className: "scrolls" }, matrix));
}

function mistakesSection(review, totals) {
  const figures = review.mistakes.map((mistake) => {
    const source = mistake.file || `record ${mistake.record}`;
    const line = (words, id, probability) => element("div", { title: totals[id].name },
      element("span", { className: "faint" }, words), element("b", {}, totals[id].name), formatShare(probability));
    return element("figure", {}, mistake.picture ? element("img", { src: mistake.picture, alt: source }) : [],
      element("figcaption", {}, line("Label", mistake.label, mistake.label_probability),
        line("Model", mistake.predicted, mistake.predicted_probability),
        element("p", { className: "faint", title: source }, source.split("/").slice(-2).join("/"))));
  });
  return element("section", {}, element("h2", {}, "Worst mistakes"),
    note("The samples whose label got the least probability. Wrong labels often show up here."),
    element("div", { className: "gallery" }, figures));
}

function reviewSections(review, heading) {
  const totals = classTotals(review);
  const all = (key) => totals.reduce((total, each) => total + each[key], 0);
  const score = all("labels") ? ` (${formatShare(all("hits") / all("labels"))})` : "";
  return [element(heading, {}, "The model on its test set"),
    element("p", {}, `${review.model} gets ${formatCount(all("hits"))} of ${formatCount(all("labels"))} labels right${score}, ` +
      `in ${formatCount(review.records)} records.`),
    confusionSection(review, totals), ...(review.mistakes.length ? [mistakesSection(review, totals)] : [])];
}
