// A memory's text, wherever it is shown.

import { button, h } from "./dom.js";

const LONG = { characters: 500, lines: 6 };
const SHORT_CHARACTERS = 60;

/** The text, folded if it is long. `unfolded` holds the ids that stay open through a redraw. */
export function text({ id, content }, unfolded = new Set()) {
  const paragraph = h("p", { className: "text", dir: "auto" }, content);
  if (content.length <= LONG.characters && content.split("\n").length <= LONG.lines) {
    return paragraph;
  }
  const toggle = button("", () => show(!unfolded.has(id)), "link");
  toggle.name = "fold";
  function show(whole) {
    unfolded[whole ? "add" : "delete"](id);
    paragraph.classList.toggle("folded", !whole);
    toggle.textContent = whole ? "Show less" : "Show more";
  }
  show(unfolded.has(id));
  return h("div", {}, paragraph, toggle);
}

export const quote = (caption, memory, unfolded) =>
  h("figure", {}, h("figcaption", {}, caption), h("blockquote", {}, text(memory, unfolded)));

export function excerpt(content) {
  const characters = [...content];
  const isCut = characters.length > SHORT_CHARACTERS;
  return `“${characters.slice(0, SHORT_CHARACTERS).join("")}${isCut ? "…" : ""}”`;
}
