// The runs' filter. A condition means what it does in tables/where.py, whose `page_rules` are given here.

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

  equalTo(wanted, at) {
    const amount = this.amountIn(wanted);
    const text = wanted.toLowerCase();
    if (this.rows.some((row) => row[at] === wanted)) return (cell) => cell === wanted;
    if (at === 0) return (id) => id.toLowerCase() === text || (id.length === 16 && id.startsWith(text));
    const isSameAmount = (cell) =>
      amount && isClose(this.numberIn(cell), amount.number) && (typeof cell === "number" || ["", this.amounts.get(cell).unit].includes(amount.unit));
    return (cell) => (typeof cell !== "number" && written(cell).toLowerCase() === text) || Boolean(isSameAmount(cell));
  }

  oneOf(value, at) {
    const isKnown = (test) => this.rows.some((row) => test(row[at]));
    const options = isKnown(this.equalTo(value, at)) ? [value] : value.split(",");
    const tests = options.map((option) => this.equalTo(option, at));
    const unknown = options.find((_, place) => !isKnown(tests[place]));
    if (unknown !== undefined) {
      const known = [...new Set(this.rows.map((row) => written(row[at])))].filter(Boolean).slice(0, 12);
      throw new FilterError(`No run has ${this.columns[at]}=${unknown}. Use ${known.join(", ")}.`);
    }
    return (cell) => tests.some((test) => test(cell));
  }

  ordered(sign, value, at) {
    const limit = this.amountIn(value)?.number;
    if (limit === undefined) throw new FilterError(`${value} is not a number. Write it like 3000, 3e3 or 3k.`);
    if (this.rows.some((row) => row[at] !== null && this.numberIn(row[at]) === undefined)) {
      throw new FilterError(`${this.columns[at]} does not hold numbers. Use = or !=.`);
    }
    if (limit > 1 && this.accuracies.includes(this.columns[at]) && !this.rows.some((row) => row[at] > 1)) {
      throw new FilterError(`Accuracies are fractions here. Write ${limit / 100} or ${limit}%.`);
    }
    return (cell) => cell !== null && ORDERINGS[sign](isClose(this.numberIn(cell), limit) ? limit : this.numberIn(cell), limit);
  }

  // A term is a column, a sign and a value, or else some text to find in any cell.
  testOf(term) {
    if (!/[=<>]/.test(term)) return (row) => row.some((cell) => written(cell).toLowerCase().includes(term.toLowerCase()));
    const [, name, sign, value] = term.match(CONDITION) ?? [];
    if (!name) throw new FilterError(`${term} cannot be read. Write a column, one of = != < <= > >=, and a value.`);
    const at = this.columns.findIndex((column) => simplified(column) === simplified(name));
    if (at < 0) throw new FilterError(`This table has no column ${name}. It has ${this.columns.join(", ")}.`);
    const test = sign in ORDERINGS ? this.ordered(sign, value, at) : this.oneOf(value, at);
    const meets = (row) => test(row[at]) !== (sign === "!=");
    const family = this.columns.indexOf("family");
    if (family < 0 || !this.ofSomeFamilies.includes(this.columns[at])) return meets;
    const haveIt = new Set(this.rows.filter((row) => row[at] !== null).map((row) => row[family]));
    return (row) => meets(row) || !haveIt.has(row[family]);
  }

  // Return a test of rows for some terms with spaces between them, or throw a FilterError.
  parse(typed) {
    const joined = typed.replace(SIGN, "$1").replace(/\s*,\s*/g, ",").replace(this.loneUnit, "$1$2");
    const terms = joined.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
    const tests = terms.map((term) => this.testOf(term.replace(/(["'])(.*?)\1/g, "$2")));
    return (row) => tests.every((test) => test(row));
  }
}
