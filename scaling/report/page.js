// Shows what views.py and runs.py have worked out. It computes no statistic, and users' text only ever becomes text.
"use strict";

const PAGE_ROWS = 100;
const PLOT = { displayModeBar: false, responsive: true };
const LOOK = { font: { family: "system-ui, sans-serif", size: 13 }, hovermode: "closest", dragmode: false };

function element(tag, content, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat());
  return made;
}

const cautions = (lines) => lines.map((line) => element("p", line, { className: "caution" }));

function fill(select, choices, wanted) {
  select.replaceChildren(...choices.map(([value, name]) => new Option(name, String(value))));
  select.value = choices.some(([value]) => String(value) === wanted) ? wanted : String(choices[0]?.[0]);
  select.parentElement.hidden = choices.length < 2;
}

function written(cell) {
  if (typeof cell !== "number") return cell === null ? "" : String(cell);
  if (Math.abs(cell) >= 1e7) return cell.toExponential(2).replace("+", "");
  return String(Number.isInteger(cell) ? cell : Number(cell.toPrecision(4)));
}

// As in tables/cells.py, an apostrophe goes before text that a spreadsheet would run.
function csvCell(cell) {
  if (typeof cell !== "string") return cell === null ? "" : String(cell);
  return `"${cell.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
}

// A term is some text, or a column, a sign and a value.
function condition(term, columns) {
  const [, name, sign, value] = term.match(/^(.+?)(<=|>=|!=|=|<|>)(.+)$/) ?? [];
  const at = columns.findIndex((column) => column.toLowerCase() === name);
  if (at < 0) return (row) => row.some((cell) => written(cell).toLowerCase().includes(term));
  const equal = (cell) => (typeof cell === "number" ? cell === Number(value) : written(cell).toLowerCase() === value);
  const less = (cell) => cell !== null && cell < Number(value);
  const more = (cell) => cell !== null && cell > Number(value);
  const tests = { "=": [equal], "!=": [(cell) => !equal(cell)], "<": [less], ">": [more], "<=": [less, equal], ">=": [more, equal] };
  return (row) => tests[sign].some((test) => test(row[at]));
}

class Explorer {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    this.control = (name) => root.querySelector(`[name=${name}]`);
    Object.assign(this, JSON.parse(this.find("script").textContent), { hiddenFamilies: new Set(), shown: PAGE_ROWS });
    this.position = new Map(this.runs.places.map((place, position) => [place, position]));
    root.hidden = false;
    this.setUpControls();
    this.setUpTable();
    this.showView();
    this.showTable();
    this.find(".chart").on("plotly_click", ({ points }) => this.chooseMark(points[0].customdata));
  }

  setUpControls() {
    for (const [name, choices] of Object.entries(this.choices)) {
      fill(this.control(name), choices);
      this.control(name).onchange = () => this.showView();
    }
    this.control("budget").onchange = () => this.showView();
    this.control("mark").onchange = ({ target }) => target.value && this.chooseMark(Number(target.value));
    for (const { key, name } of this.families) {
      const box = element("input", [], { type: "checkbox", checked: true, value: key });
      box.onchange = () => {
        box.checked ? this.hiddenFamilies.delete(key) : this.hiddenFamilies.add(key);
        this.showView();
        this.showTable();
      };
      this.find(".families").append(element("label", [box, ` ${name}`]));
    }
  }

  showView() {
    const [metric, cost, subset] = ["metric", "cost", "subset"].map((name) => this.control(name).value);
    this.view = this.views.find(({ key }) => key[0] === metric && key[1] === cost && String(key[2]) === subset);
    this.find(".present").hidden = !(this.find(".absent").hidden = Boolean(this.view));
    if (!this.view) {
      const where = subset === "null" ? "" : ` --where subset_size=${subset}`;
      this.find(".absent").textContent = `This page does not hold that view. Try scaling report with --metric ${metric} --cost ${cost}${where}.`;
      return;
    }
    const { data, layout, marks, rankings } = this.view;
    const names = rankings.map(({ name }) => name);
    const kept = names.lastIndexOf(this.control("budget").selectedOptions[0]?.text);
    const same = this.lastKey === this.view.key ? Number(this.control("budget").value) : kept;
    fill(this.control("budget"), [...names.entries()], String(same < 0 ? names.length - 1 : same));
    this.lastKey = this.view.key;
    const ranking = rankings[this.control("budget").value];
    const visible = [...marks.entries()].filter(([, mark]) => !this.hiddenFamilies.has(mark.family));
    fill(this.control("mark"), [["", "Choose one"], ...visible.map(([at, mark]) => [at, mark.lines[0]])]);
    const line = { type: "line", x0: ranking.budget, x1: ranking.budget, yref: "paper", y0: 0, y1: 1 };
    const shapes = layout.xaxis.type === "log" ? [{ ...line, layer: "below", line: { color: "#777", dash: "dot", width: 1 } }] : [];
    const legend = { orientation: "h", y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false };
    const traces = data.filter((trace) => !this.hiddenFamilies.has(trace.meta));
    const whole = { ...LOOK, ...structuredClone(layout), shapes, legend, showlegend: true, margin: { t: 30, r: 10, b: 50, l: 60 } };
    Plotly.react(this.find(".chart"), traces, whole, PLOT);
    this.showRanking(ranking);
  }

  showRanking({ name, verdict, cautions: general, rows }) {
    this.find(".at-budget .verdict").replaceChildren(...verdict.map((line, at) => element("p", at ? line : `At ${name}: ${line}`)));
    this.find(".at-budget .cautions").replaceChildren(...cautions(general));
    const cells = (row) => [row.family, row.score, row.interval, String(row.seeds), [`${row.model} ${row.settings}`, ...cautions(row.cautions)]];
    this.find(".at-budget tbody").replaceChildren(...rows.map((row) => element("tr", cells(row).map((cell) => element("td", cell)))));
  }

  chooseMark(at) {
    const { lines, runs } = this.view.marks[at];
    this.control("mark").value = String(at);
    this.choose(lines[0], lines.slice(1).join("; "), runs);
  }

  choose(title, about, places) {
    const { rows, words, commands, curves } = this.runs;
    const positions = places.map((place) => this.position.get(place));
    const drawn = places.filter((place) => curves[place]);
    const lines = positions.filter((at) => commands[at].length).map((at) => commands[at].map((word) => words[word]).join(" "));
    this.find(".chosen").hidden = false;
    this.find(".chosen h3").textContent = title;
    this.find(".about").textContent = `${about}. Runs: ${positions.map((at) => rows[at][0]).join(", ")}`;
    this.find("pre").textContent = lines.map((line) => `scaling train --out studies/again ${line}`).join("\n");
    this.find("pre").hidden = !lines.length;
    const curveNote = drawn.length ? "" : "This page has learning curves only for a study's runs that are points of a chart. ";
    this.find(".note").textContent = curveNote + (lines.length ? "To train it again:" : "");
    this.find(".curves").hidden = !drawn.length;
    const axes = { "train/loss": { title: { text: "Training loss" } }, "val/accuracy": { title: { text: "Validation accuracy" }, tickformat: ".1%" } };
    for (const [number, [key, yaxis]] of Object.entries(axes).entries()) {
      const mode = key === "train/loss" ? "lines" : "lines+markers";
      const traces = drawn.map((place) => ({ x: curves[place][key][0], y: curves[place][key][1], mode, hoverinfo: "x+y", line: { color: "#005a8e", width: 1.5 } }));
      const layout = { ...LOOK, xaxis: { title: { text: "Step" }, rangemode: "tozero" }, yaxis, showlegend: false, margin: { t: 10, r: 10, b: 45, l: 70 } };
      if (drawn.length) Plotly.react(this.find(".curves").children[number], traces, layout, PLOT);
    }
  }

  setUpTable() {
    const headers = this.runs.columns.map((column, at) => {
      const header = element("th", element("button", column), { scope: "col" });
      header.firstChild.onclick = () => {
        this.order = { at, sign: this.order?.at === at ? -this.order.sign : -1 };
        headers.forEach((each) => each.removeAttribute("aria-sort"));
        header.setAttribute("aria-sort", this.order.sign > 0 ? "ascending" : "descending");
        this.showTable();
      };
      return header;
    });
    this.find(".runs thead").append(element("tr", headers));
    this.control("filter").oninput = () => this.showTable();
    this.control("more").onclick = () => this.showTable(this.shown + 5 * PAGE_ROWS);
    this.control("download").onclick = () => {
      const lines = [this.runs.columns, ...this.listed.map((at) => this.runs.rows[at])].map((row) => row.map(csvCell).join(",") + "\n");
      element("a", [], { href: URL.createObjectURL(new Blob(lines, { type: "text/csv" })), download: "runs.csv" }).click();
    };
  }

  showTable(shown = PAGE_ROWS) {
    const { columns, rows, places, count } = this.runs;
    const terms = this.control("filter").value.toLowerCase().replace(/\s*([<>=!]+)\s*/g, "$1").split(/\s+/);
    const tests = terms.filter(Boolean).map((term) => condition(term, columns));
    const family = columns.indexOf("family");
    this.listed = [...rows.keys()].filter((at) => !this.hiddenFamilies.has(rows[at][family]) && tests.every((test) => test(rows[at])));
    if (this.order) {
      const { at, sign } = this.order;
      const compare = (a, b) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
      this.listed.sort((one, other) => compare(rows[one][at], rows[other][at]));
    }
    const line = (at) => {
      const [id, ...cells] = rows[at];
      const button = element("button", id);
      button.onclick = () => {
        this.choose(`Run ${id}`, cells.slice(0, 4).map((cell, place) => `${columns[place + 1]} ${written(cell)}`).join(", "), [places[at]]);
        this.find(".chosen").focus();
      };
      return element("tr", [button, ...cells.map(written)].map((cell) => element("td", cell)));
    };
    this.find(".runs tbody").replaceChildren(...this.listed.slice(0, (this.shown = shown)).map(line));
    this.control("more").hidden = this.listed.length <= shown;
    const rest = count > rows.length ? `; results.csv has all ${count}` : "";
    this.find(".count").textContent = `${this.listed.length} of ${rows.length} runs${rest}`;
  }
}

document.querySelectorAll(".explorer").forEach((root) => new Explorer(root));
