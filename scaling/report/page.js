// Shows what views.py has worked out, and computes no statistic. All that is shown follows from one state, which is
// kept in the address. A view is a chart with its rankings, and its `key` holds its choice in each of the MENUS. A
// mark is a point of the chart. In `runs`, a place is a row's number in the whole table, and a position that in `rows`.

const PLOT = { displayModeBar: false, responsive: true, doubleClick: false };
const MENUS = ["metric", "cost", "subset"];
const NO_CHOICES = { metric: "", cost: "", subset: "", budget: "", mark: "", run: "", filter: "", sort: "", hide: [] };
const SAME_BUDGET = 0.05;
const DARK = matchMedia("screen and (prefers-color-scheme: dark)");

const cautions = (lines) => lines.map((line) => element("p", line, { className: "caution" }));
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const leastBy = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));

function fill(select, choices, value) {
  select.replaceChildren(...choices.map(([choice, name]) => new Option(name, String(choice))));
  select.value = String(value);
  select.parentElement.hidden = choices.length < 2;
}

// On a dark page, a dark colour is mixed with white.
function visibleOnPaper(hex) {
  const [red, green, blue] = hex.match(/\w\w/g).map((digits) => parseInt(digits, 16));
  const brightness = 0.3 * red + 0.6 * green + 0.1 * blue;
  const lightened = [red, green, blue].map((level) => Math.round(level + 0.4 * (255 - level)));
  return DARK.matches && brightness < 100 ? `rgb(${lightened})` : hex;
}

// Lines are wrapped to about half of the chart's width, which a label always has room for. Plotly reads them as HTML.
function hoverText(lines, pixels) {
  const columns = Math.max(18, Math.floor(pixels / 15));
  const wrapped = lines.flatMap((line) => line.match(new RegExp(`.{1,${columns}}(?:\\s|$)|.{${columns}}`, "gsu")) ?? []);
  return wrapped.map((line) => line.replaceAll("&", "&amp;").replaceAll("<", "&lt;")).join("<br>");
}

function plot(place, traces, { xaxis, yaxis, ...layout }) {
  const axis = { fixedrange: true, gridcolor: colour("rule"), zeroline: false, automargin: true };
  const look = {
    font: { family: "system-ui, sans-serif", size: 13, color: colour("ink") },
    hoverlabel: { align: "left", bgcolor: colour("paper"), font: { size: 12, color: colour("ink") } },
    paper_bgcolor: colour("paper"),
    plot_bgcolor: colour("paper"),
    hovermode: "closest",
    dragmode: false,
  };
  Plotly.react(place, traces, structuredClone({ ...look, ...layout, xaxis: { ...axis, ...xaxis }, yaxis: { ...axis, ...yaxis } }), PLOT);
}

class Explorer {
  constructor(root, number) {
    this.find = (selector) => root.querySelector(selector);
    this.control = (name) => root.querySelector(`[name=${name}]`);
    Object.assign(this, JSON.parse(this.find("script").textContent), { prefix: number ? `${number + 1}.` : "" });
    this.position = new Map(this.runs.places.map((place, position) => [place, position]));
    this.table = new RunsTable(root, this.runs, (...changes) => this.change(...changes));
    root.hidden = false;
    this.setUpControls();
    this.restore();
    this.find(".chart").on("plotly_click", ({ points }) => this.change({ mark: String(points[0].customdata), run: "" }, { goToChosen: true }));
    addEventListener("hashchange", () => this.restore());
    DARK.addEventListener("change", () => this.show());
  }

  setUpControls() {
    for (const name of MENUS) this.control(name).onchange = ({ target }) => this.switchView(name, target.value);
    this.control("budget").onchange = ({ target }) => this.change({ budget: target.value });
    this.control("mark").onchange = ({ target }) => this.change({ mark: target.value, run: "" });
    this.boxes = this.families.map(({ key, name }) => {
      const box = element("input", [], { type: "checkbox", value: key, autocomplete: "off" });
      box.onchange = () => this.change({ hide: this.boxes.filter(({ checked }) => !checked).map(({ value }) => value) });
      this.find(".families").append(element("label", [box, ` ${name}`]));
      return box;
    });
  }

  restore() {
    const address = new URLSearchParams(location.hash.slice(1));
    const read = (name) => (name === "hide" ? address.getAll(this.prefix + name) : (address.get(this.prefix + name) ?? ""));
    this.state = Object.fromEntries(Object.keys(NO_CHOICES).map((name) => [name, read(name)]));
    this.show();
  }

  change(changes, { goToChosen = false, notice = "" } = {}) {
    Object.assign(this.state, changes);
    const address = new URLSearchParams(location.hash.slice(1));
    for (const [name, values] of Object.entries(this.state)) {
      address.delete(this.prefix + name);
      [values].flat().filter(Boolean).forEach((value) => address.append(this.prefix + name, value));
    }
    history.replaceState(null, "", `#${address}`);
    this.show(notice);
    if (goToChosen) {
      this.find(".chosen").focus({ preventScroll: true });
      this.find(".chosen").scrollIntoView({ block: "nearest" });
    }
  }

  // The page need not hold every combination. It then goes to the nearest that has the new choice, and says so.
  switchView(name, value) {
    const viewsWithChoice = this.views.filter(({ key }) => String(key[MENUS.indexOf(name)]) === value);
    const otherChanges = ({ key }) => MENUS.filter((menu, index) => menu !== name && key[index] !== this.view.key[index]);
    const view = leastBy(viewsWithChoice, (other) => otherChanges(other).length);
    const names = otherChanges(view).map((menu) => this.choices[menu].find(([choice]) => choice === view.key[MENUS.indexOf(menu)])[1]);
    const notice = names.length ? `The page does not hold that combination, so this is for: ${names.join("; ")}.` : "";
    const cost = MENUS.indexOf("cost");
    const budget = view.key[cost] === this.view.key[cost] ? this.state.budget || String(this.ranking.budget) : "";
    this.change({ ...Object.fromEntries(MENUS.map((menu, index) => [menu, String(view.key[index])])), budget, mark: "" }, { notice });
  }

  show(notice = "") {
    const { state } = this;
    this.view = leastBy(this.views, ({ key }) => MENUS.filter((menu, index) => state[menu] && state[menu] !== String(key[index])).length);
    MENUS.forEach((menu, index) => fill(this.control(menu), this.choices[menu], this.view.key[index]));
    const { rankings, marks } = this.view;
    const distance = ({ budget }) => Math.abs(Math.log(budget / state.budget));
    this.ranking = state.budget > 0 ? leastBy(rankings, distance) : rankings.at(-1);
    fill(this.control("budget"), rankings.map(({ budget, name }) => [budget, name]), this.ranking.budget);
    const isMoved = state.budget > 0 && distance(this.ranking) > SAME_BUDGET;
    say(this.find(".moved"), `${notice} ${isMoved ? `This view lacks the budget that you chose. The nearest is ${this.ranking.name}.` : ""}`.trim());
    this.boxes.forEach((box) => (box.checked = !state.hide.includes(box.value)));
    const visible = [...marks.entries()].filter(([, mark]) => !state.hide.includes(mark.family));
    const [chosen = ""] = visible.find(([index]) => String(index) === state.mark) ?? [];
    fill(this.control("mark"), [["", "Choose one"], ...visible.map(([index, mark]) => [index, mark.lines[0]])], chosen);
    this.showChart(chosen);
    this.showRanking();
    this.showChosen(marks[chosen]);
    this.table.show(state);
  }

  showChart(chosen) {
    const { data, layout, marks } = this.view;
    const chart = this.find(".chart");
    const traces = data.filter((trace) => !this.state.hide.includes(trace.meta)).map((trace) => ({
      ...trace,
      marker: { ...trace.marker, color: visibleOnPaper(trace.marker.color) },
      hoverinfo: "text",
      hovertext: trace.customdata.map((index) => hoverText(marks[index].lines, chart.clientWidth)),
    }));
    const holder = traces.find((trace) => trace.customdata.includes(chosen));
    if (holder) {
      const index = holder.customdata.indexOf(chosen);
      const marker = { symbol: "circle-open", size: 22, color: colour("ink"), line: { width: 2 } };
      traces.push({ name: "chosen", x: [holder.x[index]], y: [holder.y[index]], mode: "markers", marker, hoverinfo: "skip", showlegend: false });
    }
    const { budget } = this.ranking;
    const rule = { type: "line", x0: budget, x1: budget, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: colour("quiet"), dash: "dot", width: 1 } };
    const legend = { orientation: "h", y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false };
    const shapes = layout.xaxis.type === "log" ? [rule] : [];
    plot(chart, traces, { ...layout, shapes, legend, showlegend: true, margin: { t: 30, r: 10, b: 50, l: 60 } });
  }

  showRanking() {
    const { place, verdict, cautions: general, rows } = this.ranking;
    const visible = rows.filter((row) => !this.state.hide.includes(row.key));
    const [first, second] = visible;
    let lead = first ? `Only ${first.family} is shown.` : "No family is shown.";
    if (second) lead = `Of those shown, ${first.leads[second.key] ?? `${first.family} has the best score`}.`;
    const lines = visible.length === rows.length ? verdict : [lead, "A verdict needs every family switched on."];
    this.find(".at-budget h3").textContent = `At ${place}`;
    this.find(".at-budget .verdict").replaceChildren(...lines.map((line) => element("p", line)));
    this.find(".at-budget .cautions").replaceChildren(...cautions(general));
    const cells = (row) => [row.family, row.score, row.interval, String(row.seeds), [row.settings, ...cautions(row.cautions)]];
    this.find(".at-budget tbody").replaceChildren(...visible.map((row) => element("tr", cells(row).map((cell) => element("td", cell)))));
  }

  showChosen(mark) {
    const { columns, rows, places } = this.runs;
    const run = /^\d+$/.test(this.state.run) && rows[this.state.run];
    this.find(".chosen").hidden = !mark && !run;
    if (mark) this.describe(mark.lines[0], mark.lines.slice(1), mark.runs);
    else if (run) this.describe(`Run ${run[0]}`, run.slice(1, 5).map((cell, index) => `${columns[index + 1]} ${written(cell)}`), [places[this.state.run]]);
  }

  describe(title, facts, places) {
    const { rows, words, commands, curves } = this.runs;
    const positions = places.map((place) => this.position.get(place));
    const flagLines = positions.filter((index) => commands[index].length).map((index) => commands[index].map((word) => words[word]).join(" "));
    this.find(".chosen h3").textContent = title;
    this.find(".about").textContent = `${facts.join("; ")}. Runs: ${positions.map((index) => rows[index][0]).join(", ")}`;
    say(this.find("pre"), flagLines.map((line) => `scaling train --out studies/again ${line}`).join("\n"));
    const runCurves = places.map((place) => curves[place]).filter(Boolean);
    const notes = runCurves.length ? [] : ["This page has learning curves only for a study's runs that are points of a chart."];
    const axes = { "train/loss": { title: { text: "Training loss" } }, "val/accuracy": { title: { text: "Validation accuracy" }, tickformat: ".1%" } };
    const panels = Object.entries(axes).map(([key, yaxis], number) => {
      const drawn = runCurves.map((curve) => curve[key]).filter(([steps]) => steps.length > 1);
      const panel = this.find(".curves").children[number];
      panel.hidden = !drawn.length;
      return { panel, drawn, yaxis };
    });
    if (runCurves.length && panels[1].panel.hidden) notes.push("It was scored on validation data only at its end.");
    for (const { panel, drawn, yaxis } of panels.filter(({ drawn }) => drawn.length)) {
      const traces = drawn.map(([x, y]) => ({ x, y, mode: "lines", hoverinfo: "x+y", line: { color: colour("link"), width: 1.5 } }));
      plot(panel, traces, { xaxis: { title: { text: "Step" }, rangemode: "tozero" }, yaxis, showlegend: false, margin: { t: 10, r: 10, b: 45, l: 70 } });
    }
    say(this.find(".note"), [...notes, ...(flagLines.length ? ["To train it again:"] : [])].join(" "));
  }
}

// The picture is in the page once, and its link shares it.
for (const image of document.querySelectorAll("figure img")) {
  const link = element("a", "PNG", { href: image.src, download: `${image.dataset.stem.split("/").pop()}.png` });
  image.parentElement.querySelector(".files").prepend(link, " ");
}
document.querySelectorAll(".explorer").forEach((root, number) => new Explorer(root, number));
