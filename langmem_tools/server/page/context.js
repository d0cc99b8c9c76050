// The Context view: the block that an agent would be given.

import { call, session } from "./api.js";
import { $, counted, h, keepFresh, loader, notice } from "./dom.js";

const form = $("#context form");
const output = $("#context .output");
const load = loader(output);
let asked, drawn;

const textOf = (blocks) => blocks.map((block) => block.text).join("\n");

async function refresh(options) {
  if (!asked) return;
  const ask = () => Promise.all([call("POST", "context", asked), call("GET", "profile")]);
  const draw = ([block, profile]) => {
    drawn = textOf([block, profile]);
    return [show(block), showProfile(profile)].flat();
  };
  await load(ask, draw, options);
}

const showProfile = ({ count, text }) =>
  count && [
    h("p", { className: "summary" }, `${counted(count)} in every turn, whatever the message`),
    h("pre", { className: "panel" }, text),
  ];

function show({ text, count, tokens }) {
  if (!count) {
    return notice(
      "The block is empty",
      "No memory is relevant to this message, or none fits the budget.",
    );
  }
  const budget = counted(asked.max_tokens, "token", "tokens");
  const used = h("i", { className: "similarity" });
  used.style.width = `${(tokens / asked.max_tokens) * 100}%`;
  return [
    h(
      "div",
      { className: "summary" },
      h("p", {}, `${counted(count)} in ${tokens.toLocaleString("en")} of ${budget}`),
      h("div", { className: "meter", ariaHidden: "true" }, used),
    ),
    h("pre", { className: "panel" }, text),
  ];
}

form.onsubmit = (event) => {
  event.preventDefault();
  const { query, max_tokens } = form.elements;
  asked = { query: query.value, max_tokens: max_tokens.valueAsNumber, touch: false };
  refresh();
};
session.events.addEventListener("change", () => refresh());
keepFresh(output, () => refresh({ unless: (blocks) => textOf(blocks) === drawn }));
