// What all parts of the page use. Users' text is added as text nodes, and is never parsed as HTML.
"use strict";

function element(tag, content, properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...[content].flat());
  return node;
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
