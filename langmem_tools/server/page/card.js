// One memory as a card, and what can be done to it.

import { announceChange, call, canWrite, session } from "./api.js";
import { $, attempt, button, confirmed, counted, h, icon, loader, time, toast } from "./dom.js";
import { openEditor } from "./editor.js";

const PARTS = { similarity: "Similarity", recency: "Recency", frequency: "Frequency" };
const LONG_TEXT = { characters: 500, lines: 6 };

const times = (count) => (count === 1 ? "once" : counted(count, "time", "times"));

export const text = (memory) => h("p", { className: "text", dir: "auto" }, memory.content);

/** `filterBy(name, value)` narrows the list, and `match` is the search result, if any. */
export function card(memory, filterBy, match) {
  const chip = (filter, value, label) =>
    button(label, () => filterBy(filter, value), `chip ${filter}`);
  const labels = h(
    "div",
    { className: "labels" },
    memory.pinned && h("span", { className: "chip pinned" }, "Pinned"),
    chip("types", memory.type, memory.type),
    memory.scope !== "user" && chip("scopes", memory.scope, `${memory.scope} scope`),
    memory.subject &&
      chip(
        "subject",
        memory.subject,
        `${memory.type === "message" ? "by" : "about"} ${memory.subject}`,
      ),
    memory.tags.map((tag) => chip("tags", tag, `#${tag}`)),
    facts(memory),
  );
  const element = h(
    "li",
    { className: "card" },
    h(
      "div",
      { className: "body" },
      memory.topic && h("p", { className: "topic", dir: "auto" }, memory.topic),
      foldedText(memory),
      memory.description && h("p", { className: "description", dir: "auto" }, memory.description),
    ),
    labels,
    actions(memory),
    match && confidence(match),
  );
  element.dataset.id = memory.id;
  return element;
}

function foldedText(memory) {
  const paragraph = text(memory);
  const { content } = memory;
  if (content.length <= LONG_TEXT.characters && content.split("\n").length <= LONG_TEXT.lines) {
    return paragraph;
  }
  const toggle = button("", fold, "link");
  function fold() {
    toggle.textContent = paragraph.classList.toggle("folded") ? "Show more" : "Show less";
  }
  fold();
  return [paragraph, toggle];
}

function facts(memory) {
  const all = [
    time(memory.updated_at),
    memory.created_by !== session.me.user_id && `saved by ${memory.created_by}`,
    memory.source && `from ${memory.source}`,
    memory.access_count && `recalled ${times(memory.access_count)}`,
    memory.expires_at && ["expires ", time(memory.expires_at)],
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

function actions(memory) {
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
  const writable = canWrite(memory);
  const pin = writable && action("pin", memory.pinned ? "Unpin" : "Pin", togglePin);
  if (pin) pin.classList.toggle("on", memory.pinned);
  return h(
    "div",
    { className: "actions" },
    pin || h("span", { className: "facts" }, "Read-only"),
    writable && action("edit", "Edit", openEditor),
    action("history", "History", showHistory),
    writable && action("delete", "Delete", remove),
  );
}

async function togglePin(memory) {
  await call("PUT", `memory/${memory.id}`, { pinned: !memory.pinned });
  toast(memory.pinned ? "Unpinned." : "Pinned. Agents cannot change or forget it.");
  announceChange();
}

async function remove(memory) {
  const warning = h("p", {}, "Its history goes with it. This cannot be undone.");
  if (
    !(await confirmed("Delete this memory?", "Delete", h("blockquote", {}, text(memory)), warning))
  )
    return;
  try {
    await call("POST", "erase", { memories: [{ id: memory.id, updated_at: memory.updated_at }] });
    toast("Deleted.");
  } finally {
    announceChange();
  }
}

const loadHistory = loader($("#history .output"));

async function showHistory(memory) {
  const path = `memory/${memory.id}`;
  await loadHistory(
    () => Promise.all([call("GET", path), call("GET", `${path}/history`)]),
    timeline,
  );
  $("#history").showModal();
}

function timeline([current, earlier]) {
  const version = (record) =>
    h(
      "li",
      {},
      h(
        "p",
        { className: "facts" },
        record === current ? "Current" : "Earlier",
        " · ",
        time(record.updated_at),
        ` · by ${record.created_by}`,
      ),
      text(record),
    );
  const details = {
    Id: current.id,
    Created: new Date(current.created_at).toLocaleString(),
    Confirmed: current.confirmations && times(current.confirmations),
    Metadata: Object.keys(current.metadata).length && JSON.stringify(current.metadata, null, 2),
  };
  const rows = Object.entries(details).filter(([, value]) => value);
  return [
    h("ol", { className: "timeline" }, [current, ...earlier.reverse()].map(version)),
    !earlier.length && h("p", {}, "There are no earlier versions."),
    h(
      "dl",
      {},
      rows.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
    ),
  ];
}
