// The table of runs, from runs.py.

const PAGE_ROWS = 100;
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
    Object.assign(this, runs, { change, shown: PAGE_ROWS });
    this.filter = new Filter(runs.columns, runs.rows, runs.where);
    this.headers = runs.columns.map((column, at) => {
      const sort = () => change({ sort: this.state.sort === `-${column}` ? `+${column}` : `-${column}` });
      return element("th", element("button", column, { tabIndex: at ? -1 : 0, onclick: sort }), { scope: "col" });
    });
    this.find(".runs thead").append(element("tr", this.headers));
    [this.find(".runs thead"), this.find(".runs tbody")].forEach(moveByArrows);
    this.find("[name=filter]").oninput = ({ target }) => change({ filter: target.value });
    this.find("[name=more]").onclick = () => {
      this.shown += 5 * PAGE_ROWS;
      this.show(this.state);
    };
    this.find("[name=download]").onclick = () => {
      const lines = [this.columns, ...this.listed.map((at) => this.rows[at])].map((row) => row.map(csvCell).join(",") + "\n");
      element("a", [], { href: URL.createObjectURL(new Blob(lines, { type: "text/csv" })), download: "runs.csv" }).click();
    };
  }

  matching({ filter, hide }) {
    const family = this.columns.indexOf("family");
    try {
      const test = this.filter.parse(filter);
      say(this.find(".problem"), "");
      return [...this.rows.keys()].filter((at) => !hide.includes(this.rows[at][family]) && test(this.rows[at]));
    } catch (error) {
      if (!(error instanceof FilterError)) throw error;
      say(this.find(".problem"), error.message);
      return [];
    }
  }

  sortBy(sort) {
    const at = this.columns.indexOf(sort.slice(1));
    this.headers.forEach((header) => header.removeAttribute("aria-sort"));
    if (at < 0) return;
    const sign = sort[0] === "-" ? -1 : 1;
    this.headers[at].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const isNumeric = this.rows.every((row) => row[at] === null || this.filter.numberIn(row[at]) !== undefined);
    const keys = this.rows.map((row) => (isNumeric ? (this.filter.numberIn(row[at]) ?? null) : row[at]));
    const compare = (a, b) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
    this.listed.sort((one, other) => compare(keys[one], keys[other]));
  }

  line(at, number) {
    const [id, ...cells] = this.rows[at];
    const choose = () => this.change({ run: String(at), mark: "" }, true);
    const button = element("button", id, { tabIndex: number ? -1 : 0, onclick: choose });
    const row = element("tr", [button, ...cells.map(written)].map((cell) => element("td", cell)));
    row.toggleAttribute("aria-current", this.state.run === String(at));
    return row;
  }

  show(state) {
    this.state = state;
    this.find("[name=filter]").value = state.filter;
    this.listed = this.matching(state);
    this.sortBy(state.sort);
    this.find(".runs tbody").replaceChildren(...this.listed.slice(0, this.shown).map((at, number) => this.line(at, number)));
    this.find("[name=more]").hidden = this.listed.length <= this.shown;
    const rest = this.count > this.rows.length ? `; results.csv has all ${this.count}` : "";
    this.find(".count").textContent = `${this.listed.length} of ${this.rows.length} runs${rest}`;
  }
}
