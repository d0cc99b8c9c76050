// One memory as a card, and what can be done to it.

import { canWrite, session } from "./api.js";
import { bringBack, end, remove, togglePin } from "./changes.js";
import { attempt, button, day, h, icon, localTime, moment, times } from "./dom.js";
import { openEditor } from "./editor.js";
import { showHistory } from "./history.js";
import { formatLabels } from "./labels.js";
import { review } from "./review.js";
import { excerpt, text } from "./text.js";

const PARTS = { similarity: "Similarity", recency: "Recency", frequency: "Frequency" };

const unfolded = new Set();

/** `result` has a `memory` and `isEnded`, and may have a `successor`, a `doubt` and figures. */
export function card(result, filterBy, { isPast }) {
  const { memory, isEnded, successor, doubt } = result;
  const writable = canWrite(memory) && !isPast;
  const chip = (filter, value, label) =>
    button(label, () => filterBy({ [filter]: value }), `chip ${filter}`);
  const labels = h(
    "div",
    { className: "labels" },
    memory.pinned && h("span", { className: "chip pinned" }, "Pinned"),
    memory.due_at && h("span", { className: "chip due" }, "Due ", moment(memory.due_at)),
    chip("types", formatLabels([memory.type]), memory.type),
    memory.scope !== "user" && chip("scopes", memory.scope, `${memory.scope} scope`),
    memory.subject &&
      chip(
        "subject",
        memory.subject,
        `${memory.type === "message" ? "by" : "about"} ${memory.subject}`,
      ),
    memory.tags.map((tag) => chip("tags", formatLabels([tag]), `#${tag}`)),
    facts(result, filterBy),
  );
  const element = h(
    "li",
    { className: isEnded ? "card ended" : "card" },
    h(
      "div",
      { className: "body" },
      memory.topic && h("p", { className: "topic", dir: "auto" }, memory.topic),
      text(memory, unfolded),
      memory.description && h("p", { className: "description", dir: "auto" }, memory.description),
    ),
    labels,
    actions(memory, writable, isEnded),
    isEnded && ending(memory, successor, writable),
    doubt && openDoubt(doubt),
    "confidence" in result && confidence(result),
  );
  element.dataset.id = memory.id;
  return element;
}

function ending(memory, successor, writable) {
  const undo = attempt(() => bringBack(memory));
  return h(
    "div",
    { className: "ending" },
    h(
      "p",
      {},
      h("b", {}, "Ended ", day(memory.valid_until)),
      successor && [", followed by ", h("bdi", {}, excerpt(successor.content))],
    ),
    writable && button("This is still true", undo, "link"),
  );
}

function openDoubt({ memory, other }) {
  const why = other
    ? [h("b", {}, "May be outdated"), " by ", h("bdi", {}, excerpt(other.content))]
    : h("b", {}, "Overdue");
  const open = attempt(() => review(memory));
  return h("div", { className: "ending open" }, h("p", {}, why), button("Review", open, "link"));
}

function facts({ memory, isEnded }, filterBy) {
  // The date that the list is ordered and filtered by.
  const created = localTime(memory.created_at).slice(0, -6);
  const all = [
    button(day(memory.created_at), () => filterBy({ since: created, until: created }), "link"),
    memory.created_by !== session.me.user_id && `saved by ${memory.created_by}`,
    memory.source && `from ${memory.source}`,
    memory.access_count && `recalled ${times(memory.access_count)}`,
    memory.valid_until && !isEnded && ["true until ", moment(memory.valid_until)],
    memory.expires_at && ["expires ", moment(memory.expires_at)],
  ];
  return h(
    "span",
    { className: "facts" },
    all.filter(Boolean).map((fact) => h("bdi", {}, fact)),
  );
}

function confidence(match) {
  const { weights } = session.me;
  const bar = h("div", { className: "meter", ariaHidden: "true" });
  const parts = Object.entries(PARTS).map(([part, label]) => {
    bar.appendChild(h("i", { className: part })).style.width =
      `${match[part] * weights[part] * 100}%`;
    const weight = h("span", { title: "Its weight" }, ` × ${weights[part].toFixed(2)}`);
    return h(
      "span",
      { className: `part ${part}` },
      `${label} `,
      h("b", {}, match[part].toFixed(2)),
      weight,
    );
  });
  const total = h(
    "span",
    { className: "total" },
    "Confidence ",
    h("b", {}, match.confidence.toFixed(2)),
  );
  return h("div", { className: "confidence" }, total, bar, h("div", { className: "parts" }, parts));
}

function actions(memory, writable, isEnded) {
  const action = (name, label, run) =>
    h(
      "button",
      {
        name,
        className: "icon",
        ariaLabel: label,
        title: label,
        onclick: attempt(() => run(memory)),
      },
      icon(name),
    );
  const pin = writable && action("pin", memory.pinned ? "Unpin" : "Pin", togglePin);
  if (pin) pin.classList.toggle("on", memory.pinned);
  return h(
    "div",
    { className: "actions" },
    pin || h("span", { className: "facts" }, "Read-only"),
    writable && action("edit", "Edit", openEditor),
    writable && !isEnded && action("end", "No longer true", end),
    action("history", "History", showHistory),
    writable && action("delete", "Delete", remove),
  );
}
