// The Review view: the doubts that the engine has left open, each settled by one click or key.

import { announceChange, call, canWrite, session } from "./api.js";
import { bringBack } from "./changes.js";
import { $, attempt, button, day, h, keepFresh, loader, moment, notice, toast } from "./dom.js";
import { quote } from "./text.js";

const SHOWN = 25;
// Each is a label, the answer that it sends, and what is then said. Its key is its number.
const ANSWERS = {
  may_be_outdated: [
    ["No longer true", "ended", "Ended. It stays in the list."],
    ["Both hold", "holds", "Both are kept as true."],
    ["The same", "same", "Kept as two wordings of one fact."],
  ],
  overdue: [
    ["Done or dropped", "ended", "Ended. It stays in the list."],
    ["Still owed", "holds", "Kept as owed."],
  ],
};

const output = $("#review .output");
const load = loader(output);
const unfolded = new Set();
let doubts = [];
// The doubt that the keys act on.
let current = 0;
let isSettling = false;

const keyOf = ({ memory, other }) => `${memory.id} ${other?.id}`;
const essence = (some) =>
  some.map((one) => [keyOf(one), one.memory.updated_at, one.other?.updated_at]).join();

export const refreshReview = (options) => load(() => call("GET", "review"), show, options);
const refreshQuietly = () => refreshReview({ unless: (now) => essence(now) === essence(doubts) });

/** Opens this view at a memory's doubt. */
export async function review({ id }) {
  await refreshReview();
  const at = doubts.findIndex(({ memory }) => memory.id === id);
  current = Math.max(at, 0);
  output.replaceChildren(...[show(doubts)].flat());
  $("#review-tab").click();
  select(current);
}

function show(all) {
  // A doubt that arrives meanwhile must not take the place of the one that is being read.
  const kept = doubts[current] ? all.map(keyOf).indexOf(keyOf(doubts[current])) : -1;
  [doubts, current] = [all, kept >= 0 ? kept : Math.max(0, Math.min(current, all.length - 1))];
  $("#review-count").textContent = all.length || "";
  if (!all.length) return notice("Nothing to review", "No memory is in doubt, and none is overdue.");
  const shown = all.slice(0, current + SHOWN);
  const more = all.length > shown.length && `The first ${shown.length} of ${all.length}. `;
  return [
    h("ul", { className: "cards" }, shown.map(row)),
    h("p", { className: "summary" }, more, "↑ and ↓ choose one, and the numbers answer it."),
  ];
}

const side = (caption, memory) =>
  quote([...caption, memory.subject && ` · about ${memory.subject}`], memory, unfolded);

function row(doubt, at) {
  const { memory, other, kind } = doubt;
  const sides = other
    ? [
        side(["Is this still true? From ", day(memory.valid_from)], memory),
        side(["Later, from ", day(other.valid_from)], other),
      ]
    : [side(["Overdue since ", moment(memory.due_at)], memory)];
  const answer = ([label, ...rest], number) => {
    const key = h("kbd", { ariaHidden: "true" }, String(number + 1));
    const send = attempt(() => settle(doubt, ...rest));
    // The second half of a double click would land on the next doubt.
    const element = button([key, label], (event) => event.detail < 2 && send(event));
    element.ariaKeyShortcuts = key.textContent;
    return element;
  };
  const buttons = canWrite(memory) ? ANSWERS[kind].map(answer) : h("p", {}, "Read-only");
  return h(
    "li",
    { className: "panel doubt", ariaCurrent: String(at === current), onclick: () => select(at) },
    h("div", { className: "sides" }, sides),
    h("div", { className: "buttons" }, buttons),
  );
}

function select(at) {
  const rows = [...output.querySelectorAll(".doubt")];
  current = Math.max(0, Math.min(at, rows.length - 1));
  rows.forEach((row, number) => (row.ariaCurrent = String(number === current)));
  rows[current]?.scrollIntoView({ block: "nearest" });
}

async function settle({ memory, other }, answer, done) {
  // A second key, pressed before the next doubt is on screen, would answer it unread.
  if (isSettling) return;
  isSettling = true;
  const asShown = (record) => record && { id: record.id, updated_at: record.updated_at };
  try {
    const body = { memory: asShown(memory), other: asShown(other), answer };
    const settled = await call("POST", "review", body);
    const undo = attempt(() => bringBack(settled));
    toast(done, { action: answer === "ended" ? button("It still holds", undo, "link") : undefined });
  } finally {
    announceChange();
    await refreshReview();
    isSettling = false;
  }
}

document.addEventListener("keydown", (event) => {
  const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
  if (!isPlain || !output.checkVisibility() || $("dialog[open]")) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    select(current + step);
  } else if (/^[1-3]$/.test(event.key) && !event.repeat) {
    $(`.doubt[aria-current=true] [aria-keyshortcuts="${event.key}"]`)?.click();
  }
});

session.events.addEventListener("change", () => session.token && !isSettling && refreshReview());
// The list has found an agent's change, which may have changed the count on this view's tab.
session.events.addEventListener("noticed", refreshQuietly);
keepFresh(output, refreshQuietly);
