// What a save did, and the memories that it ended or may have, each with a way to say otherwise.

import { canWrite, hasEnded, session } from "./api.js";
import { bringBack, end } from "./changes.js";
import { $, attempt, button, h, toast } from "./dom.js";
import { excerpt, quote } from "./text.js";

const panel = $("#outcome");

const MESSAGES = {
  created: "Saved.",
  edited: "Saved.",
  unchanged: "Nothing was changed.",
  duplicate: "Already known, so that memory was confirmed.",
  replaced: "Replaced the memory with that topic. Its history has the old text.",
};

/** `named` says which memory is meant, for when the person has moved on. */
export function showOutcome(saved, { named }) {
  const { status, memory, superseded = [], linked = [], related = [] } = saved;
  toast(named ? `${excerpt(memory.content)}: ${MESSAGES[status]}` : MESSAGES[status]);
  const confirm = { "No longer true": (old) => end(old, memory) };
  const isOther = (old) => ![...superseded, ...linked].some(({ id }) => id === old.id);
  const rows = [
    ...superseded.map((old) => row("It ended", old, { "Undo: this is still true": bringBack })),
    ...linked.map((old) => row("It may have ended", old, { "Both are true": bringBack, ...confirm })),
    ...related
      .filter((old) => isOther(old) && !hasEnded(old))
      .map((old) => row("It may repeat or contradict", old, confirm)),
  ];
  const heading = h("h2", {}, `Saved ${excerpt(memory.content)}`);
  const top = h("div", { className: "summary" }, heading, button("Dismiss", clearOutcome, "link"));
  panel.replaceChildren(...(rows.length ? [top, ...rows] : []));
  if (rows.length) panel.scrollIntoView({ block: "nearest" });
}

function row(caption, old, answers) {
  const answer = ([label, run]) =>
    button(
      label,
      attempt(async () => {
        if (!(await run(old))) return;
        element.remove();
        if (!$("figure", panel)) clearOutcome();
      }),
    );
  const buttons = canWrite(old) && Object.entries(answers).map(answer);
  const element = h("div", { className: "row" }, quote(caption, old), buttons);
  return element;
}

const clearOutcome = () => panel.replaceChildren();

session.events.addEventListener("erased", clearOutcome);
