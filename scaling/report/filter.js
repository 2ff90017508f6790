// The runs' filter. A condition means what it does in tables/where.py, whose `page_rules` are given here.

const RUN_ID_COLUMN = 0;
const RUN_ID_LENGTH = 16;
const MOST_LISTED_VALUES = 12;
const SIGN = /\s*(==|!=|<=|>=|=|<|>)\s*/g;
const CONDITION = /^([^=<>!]+)(==|!=|<=|>=|=|<|>)([^=<>].*)$/;
const ORDERINGS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const simplified = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "");
const isClose = (a, b) => Math.abs(a - b) <= 1e-9 * Math.abs(b);

class FilterError extends Error {}

class Filter {
  constructor(columns, rows, rules) {
    Object.assign(this, rules, { columns, rows });
    this.amounts = new Map(rules.amounts.map(([text, number, unit]) => [text, { number, unit }]));
    const units = `(?:${Object.keys(this.units).join("|")})`;
    const multiples = Object.keys(this.multiples).filter(Boolean).join("|");
    this.amountPattern = new RegExp(`^(-?[\\d.]+(?:e[+-]?\\d+)?)\\s*(%|${multiples})??\\s*(?:(${units})s?)?$`);
    // A number and its unit with a space between them, as in `1e10 flops`, which must stay one term.
    this.loneUnit = new RegExp(`(\\d[a-z]?)\\s+((?:${multiples})?${units}s?)(?=[\\s,]|$)`, "gi");
  }

  // Return the number and the unit in text such as `4k`, `80%` or `1e10 flops`.
  amountIn(text) {
    const [, digits, multiple = "", unit] = text.toLowerCase().replaceAll("_", "").match(this.amountPattern) ?? [];
    if (Number.isNaN(Number(digits))) return undefined;
    const [name, size] = this.units[unit] ?? ["", 1];
    return { number: digits * (multiple === "%" ? 0.01 : this.multiples[multiple]) * size, unit: name };
  }

  numberIn(cell) {
    return typeof cell === "number" ? cell : this.amounts.get(cell)?.number;
  }

  // Return a test of cells: for the exact text if any run has it, and else for an id's start, any case or an equal amount.
  equalTo(wanted, columnIndex) {
    const amount = this.amountIn(wanted);
    const text = wanted.toLowerCase();
    if (this.rows.some((row) => row[columnIndex] === wanted)) return (cell) => cell === wanted;
    if (columnIndex === RUN_ID_COLUMN) return (id) => id.toLowerCase() === text || (id.length === RUN_ID_LENGTH && id.startsWith(text));
    const hasSameUnit = (cell) => typeof cell === "number" || ["", this.amounts.get(cell).unit].includes(amount.unit);
    const isSameAmount = (cell) => amount && isClose(this.numberIn(cell), amount.number) && hasSameUnit(cell);
    return (cell) => (typeof cell !== "number" && written(cell).toLowerCase() === text) || Boolean(isSameAmount(cell));
  }

  oneOf(value, columnIndex) {
    const matchesSomeRun = (test) => this.rows.some((row) => test(row[columnIndex]));
    const options = matchesSomeRun(this.equalTo(value, columnIndex)) ? [value] : value.split(",");
    const tests = options.map((option) => this.equalTo(option, columnIndex));
    const unknown = options.find((_, place) => !matchesSomeRun(tests[place]));
    if (unknown !== undefined) {
      const values = [...new Set(this.rows.map((row) => written(row[columnIndex])))].filter(Boolean).slice(0, MOST_LISTED_VALUES);
      throw new FilterError(`No run has ${this.columns[columnIndex]}=${unknown}. Use ${values.join(", ")}.`);
    }
    return (cell) => tests.some((test) => test(cell));
  }

  ordered(sign, value, columnIndex) {
    const limit = this.amountIn(value)?.number;
    if (limit === undefined) throw new FilterError(`${value} is not a number. Write it like 3000, 3e3 or 3k.`);
    if (this.rows.some((row) => row[columnIndex] !== null && this.numberIn(row[columnIndex]) === undefined)) {
      throw new FilterError(`${this.columns[columnIndex]} does not hold numbers. Use = or !=.`);
    }
    if (limit > 1 && this.accuracies.includes(this.columns[columnIndex]) && !this.rows.some((row) => row[columnIndex] > 1)) {
      throw new FilterError(`Accuracies are fractions here. Write ${limit / 100} or ${limit}%.`);
    }
    const snappedToLimit = (number) => (isClose(number, limit) ? limit : number);
    return (cell) => cell !== null && ORDERINGS[sign](snappedToLimit(this.numberIn(cell)), limit);
  }

  // A term is a column, a sign and a value, or else some text to find in any cell.
  testOf(term) {
    if (!/[=<>]/.test(term)) return (row) => row.some((cell) => written(cell).toLowerCase().includes(term.toLowerCase()));
    const [, name, sign, value] = term.match(CONDITION) ?? [];
    if (!name) throw new FilterError(`${term} cannot be read. Write a column, one of = != < <= > >=, and a value.`);
    const columnIndex = this.columns.findIndex((column) => simplified(column) === simplified(name));
    if (columnIndex < 0) throw new FilterError(`This table has no column ${name}. It has ${this.columns.join(", ")}.`);
    const test = sign in ORDERINGS ? this.ordered(sign, value, columnIndex) : this.oneOf(value, columnIndex);
    const meets = (row) => (sign === "!=" ? !test(row[columnIndex]) : test(row[columnIndex]));
    const family = this.columns.indexOf("family");
    if (family < 0 || !this.ofSomeFamilies.includes(this.columns[columnIndex])) return meets;
    // A condition on a setting that only some families have, such as the patch size, keeps all runs of the others.
    const familiesWithSetting = new Set(this.rows.filter((row) => row[columnIndex] !== null).map((row) => row[family]));
    return (row) => meets(row) || !familiesWithSetting.has(row[family]);
  }

  // Return a test of rows for some terms with spaces between them, or throw a FilterError.
  parse(typed) {
    const joined = typed.replace(SIGN, "$1").replace(/\s*,\s*/g, ",").replace(this.loneUnit, "$1$2");
    const terms = joined.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
    const tests = terms.map((term) => this.testOf(term.replace(/(["'])(.*?)\1/g, "$2")));
    return (row) => tests.every((test) => test(row));
  }
}
