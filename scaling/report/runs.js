// The table of runs, from runs.py.

const FIRST_ROWS = 100;
const MORE_ROWS = 500;
const MOVES = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 };

// As in tables/cells.py, an apostrophe goes before text that a spreadsheet would run.
function csvCell(cell) {
  if (typeof cell !== "string") return cell === null ? "" : String(cell);
  return `"${cell.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
}

// Tab stops once among a part's buttons, and the arrow keys move between them.
function moveByArrows(part) {
  part.onkeydown = (event) => {
    const buttons = [...part.querySelectorAll("button")];
    const next = buttons[buttons.indexOf(event.target) + MOVES[event.key]];
    if (!next) return;
    event.preventDefault();
    buttons.forEach((button) => (button.tabIndex = button === next ? 0 : -1));
    next.focus();
  };
}

class RunsTable {
  // `change` is given the parts of the explorer's state that the user has changed.
  constructor(root, runs, change) {
    this.find = (selector) => root.querySelector(selector);
    Object.assign(this, runs, { change, rowLimit: FIRST_ROWS });
    this.filter = new Filter(runs.columns, runs.rows, runs.where);
    this.headers = runs.columns.map((column, index) => {
      const sort = () => change({ sort: this.state.sort === `-${column}` ? `+${column}` : `-${column}` });
      return element("th", element("button", column, { tabIndex: index ? -1 : 0, onclick: sort }), { scope: "col" });
    });
    this.find(".runs thead").append(element("tr", this.headers));
    [this.find(".runs thead"), this.find(".runs tbody")].forEach(moveByArrows);
    this.find("[name=filter]").oninput = ({ target }) => change({ filter: target.value });
    this.find("[name=more]").onclick = () => {
      this.rowLimit += MORE_ROWS;
      this.show(this.state);
    };
    this.find("[name=download]").onclick = () => {
      const lines = [this.columns, ...this.listed.map((index) => this.rows[index])].map((row) => row.map(csvCell).join(",") + "\n");
      element("a", [], { href: URL.createObjectURL(new Blob(lines, { type: "text/csv" })), download: "runs.csv" }).click();
    };
  }

  matching({ filter, hide }) {
    const family = this.columns.indexOf("family");
    try {
      const test = this.filter.parse(filter);
      say(this.find(".problem"), "");
      return [...this.rows.keys()].filter((index) => !hide.includes(this.rows[index][family]) && test(this.rows[index]));
    } catch (error) {
      if (!(error instanceof FilterError)) throw error;
      say(this.find(".problem"), error.message);
      return [];
    }
  }

  // `sort` is a column's name after + or -.
  sortBy(sort) {
    const index = this.columns.indexOf(sort.slice(1));
    this.headers.forEach((header) => header.removeAttribute("aria-sort"));
    if (index < 0) return;
    const sign = sort[0] === "-" ? -1 : 1;
    this.headers[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const isNumeric = this.rows.every((row) => row[index] === null || this.filter.numberIn(row[index]) !== undefined);
    const keys = this.rows.map((row) => (isNumeric ? (this.filter.numberIn(row[index]) ?? null) : row[index]));
    const emptyLast = (a, b) => (a === null) - (b === null);
    const ascending = (a, b) => (a > b) - (a < b);
    const compare = (a, b) => emptyLast(a, b) || sign * ascending(a, b);
    this.listed.sort((one, other) => compare(keys[one], keys[other]));
  }

  line(index, number) {
    const [id, ...cells] = this.rows[index];
    const choose = () => this.change({ run: String(index), mark: "" }, { goToChosen: true });
    const button = element("button", id, { tabIndex: number ? -1 : 0, onclick: choose });
    const row = element("tr", [button, ...cells.map(written)].map((cell) => element("td", cell)));
    row.toggleAttribute("aria-current", this.state.run === String(index));
    return row;
  }

  show(state) {
    this.state = state;
    this.find("[name=filter]").value = state.filter;
    this.listed = this.matching(state);
    this.sortBy(state.sort);
    this.find(".runs tbody").replaceChildren(...this.listed.slice(0, this.rowLimit).map((index, number) => this.line(index, number)));
    this.find("[name=more]").hidden = this.listed.length <= this.rowLimit;
    const rest = this.count > this.rows.length ? `; results.csv has all ${this.count}` : "";
    this.find(".count").textContent = `${this.listed.length} of ${this.rows.length} runs${rest}`;
  }
}
