// The dialog that adds a memory or edits one.

import { announceChange, call, session } from "./api.js";
import { $, attempt, counted, splitList, toast } from "./dom.js";

const TEXT_FIELDS = ["content", "type", "scope", "topic", "subject", "description"];

const dialog = $("#editor");
const form = $("form", dialog);
const fields = form.elements;
let editing, atOpening;

export function openEditor(memory) {
  const { writable_scopes: scopes, default_scope: usual } = session.me;
  const start = memory ?? {
    type: "fact",
    scope: scopes.includes(usual) ? usual : scopes[0],
    tags: [],
  };
  form.reset();
  fields.scope.replaceChildren(...scopes.map((scope) => new Option(scope)));
  for (const name of TEXT_FIELDS) fields[name].value = start[name] ?? "";
  fields.tags.value = start.tags.join(", ");
  fields.pinned.checked = Boolean(start.pinned);
  $("h2", form).textContent = memory ? "Edit memory" : "Add a memory";
  $(".error", form).textContent = "";
  $("#drop-history").hidden = !memory;
  [editing, atOpening] = [memory, values()];
  dialog.showModal();
}

function values() {
  return {
    ...Object.fromEntries(TEXT_FIELDS.map((name) => [name, fields[name].value || null])),
    tags: splitList(fields.tags.value),
    pinned: fields.pinned.checked,
  };
}

// Only what was touched is sent, so the rest survives, even what a form field cannot hold.
function changes() {
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(atOpening[name]);
  return Object.fromEntries(Object.entries(values()).filter(differs));
}

async function add() {
  const { status, related } = await call("POST", "memory", {
    scope: fields.scope.value,
    ...changes(),
  });
  if (status === "duplicate") return "Already known, so that memory was confirmed.";
  if (status === "replaced")
    return "Replaced the memory with that topic. Its history has the old text.";
  return related.length
    ? `Saved. It may contradict ${counted(related.length)}: search to compare.`
    : "Saved.";
}

async function edit() {
  await call("PUT", `memory/${editing.id}`, {
    ...changes(),
    keep_history: !fields.drop_history.checked,
  });
  return "Saved.";
}

form.onsubmit = attempt(
  async () => {
    toast(await (editing ? edit() : add()));
    dialog.close();
    announceChange();
  },
  (message) => ($(".error", form).textContent = message),
);

fields.content.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
