// The Forget view: a dry run, and then erasing exactly the memories that are ticked.

import { call, hasEnded, session } from "./api.js";
import { erase } from "./changes.js";
import { $, attempt, counted, h, loader, notice } from "./dom.js";
import { text } from "./text.js";

const form = $("#forget form");
const output = $("#forget .output");
const load = loader(output);

function show({ deleted, near_misses }) {
  if (!deleted.length && !near_misses.length) {
    return notice(
      "Nothing matches",
      "Try the memory's own words, or find it under Memories and delete it there.",
    );
  }
  const boxes = new Map();
  const ticked = () => [...boxes].filter(([box]) => box.checked).map(([, memory]) => memory);
  const choice = ({ memory, score, reason }, checked) => {
    const box = h("input", { type: "checkbox", checked, onchange: recount });
    boxes.set(box, memory);
    return h("li", {}, h("label", { className: "choice" }, box, describe(memory, score, reason)));
  };
  const group = (title, matches, checked) =>
    matches.length &&
    h(
      "section",
      {},
      h("h2", {}, title),
      h(
        "ul",
        { className: "cards" },
        matches.map((match) => choice(match, checked)),
      ),
    );
  const onclick = attempt(() => eraseTicked(ticked()));
  const confirm = h("button", { className: "danger", onclick });
  function recount() {
    confirm.textContent = `Erase ${counted(ticked().length)}`;
    confirm.disabled = !ticked().length;
  }
  const groups = [
    group("Would be erased", deleted, true),
    group("Close, but kept unless you tick them", near_misses, false),
  ];
  recount();
  return [
    ...groups,
    h("div", { className: "buttons" }, h("p", {}, "Undo is offered for half a minute."), confirm),
  ];
}

function describe(memory, score, reason) {
  const facts = [
    `Match ${score.toFixed(2)}`,
    reason && `kept: ${reason}`,
    memory.id.includes(".") ? "an earlier version" : hasEnded(memory) && "ended",
    memory.topic,
    memory.subject && `about ${memory.subject}`,
    `${memory.scope} scope`,
  ];
  const line = h("p", { className: "facts" }, facts.filter(Boolean).join(" · "));
  return h("div", {}, text(memory), line);
}

async function eraseTicked(memories) {
  try {
    await erase(memories, `Erased ${counted(memories.length)}.`);
    form.reset();
  } finally {
    form.elements.query.focus();
  }
}

// A preview must not outlive the request or the memories that it was made from.
const discard = () =>
  load(
    async () => {},
    () => [],
  );

form.onsubmit = (event) => {
  event.preventDefault();
  const query = form.elements.query.value;
  load(() => call("POST", "forget", { query, dry_run: true }), show);
};
form.oninput = discard;
session.events.addEventListener("change", discard);
