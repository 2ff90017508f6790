// What all parts of the page use. Users' text only ever becomes text.
"use strict";

function element(tag, content, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat());
  return made;
}

function say(paragraph, text) {
  paragraph.textContent = text;
  paragraph.hidden = !text;
}

function written(cell) {
  if (typeof cell !== "number") return cell === null ? "" : String(cell);
  if (Math.abs(cell) >= 1e7) return cell.toExponential(2).replace("+", "");
  return String(Number.isInteger(cell) ? cell : Number(cell.toPrecision(4)));
}
