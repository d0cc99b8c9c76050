// The dialog that adds a memory or edits one.

import { announceChange, session } from "./api.js";
import { $, button, h, toast } from "./dom.js";
import { drafts, dropDrafts, keepDraft } from "./drafts.js";
import { scopeOption } from "./labels.js";
import { showOutcome } from "./outcome.js";
import { FIELDS, edited, submit, valuesOf } from "./submit.js";
import { excerpt } from "./text.js";

const dialog = $("#editor");
const form = $("form", dialog);
const fields = form.elements;
const inputs = [...FIELDS, "drop_history"].map((name) => fields[name]);
const question = $("#question");

// The drafts that await the server, by key. The editor may meanwhile be closed, or show another.
const sending = new Map();
let shown;

const property = (input) => (input.type === "checkbox" ? "checked" : "value");
const read = () => Object.fromEntries(inputs.map((input) => [input.name, input[property(input)]]));
const isShown = (draft) => dialog.open && shown === draft;

function fill(values) {
  for (const input of inputs) input[property(input)] = values[input.name] ?? "";
}

export function openEditor(memory) {
  const isFor = ({ key, base }) => (memory ? key === memory.id : !base && !sending.has(key));
  open(sending.get(memory?.id) ?? drafts().find(isFor), memory);
}

/** Carries on with the draft that was open when the page was left or the token ended. */
export function resumeEditing() {
  const draft = drafts().findLast(({ isOpen }) => isOpen);
  if (draft) open(draft);
}

function open(kept, memory) {
  const { writable_scopes: scopes, default_scope: usual } = session.me;
  fields.scope.replaceChildren(...scopes.map(scopeOption));
  const blank = { type: "fact", scope: scopes.includes(usual) ? usual : scopes[0] };
  fill(kept?.values ?? valuesOf(memory ?? blank));
  shown = kept ?? { key: memory?.id ?? Math.random(), base: memory, start: read(), values: read() };
  $("h2", form).textContent = shown.base ? "Edit memory" : "Add a memory";
  $("#restored").hidden = !kept || sending.has(kept.key);
  $("#drop-history").hidden = !shown.base;
  fields.valid_from.required = Boolean(shown.base);
  showState();
  dialog.showModal();
  keep(shown);
}

function showState(problem = "") {
  const isBusy = sending.has(shown.key);
  fields.all.disabled = fields.save.disabled = isBusy;
  fields.save.textContent = isBusy ? "Saving…" : "Save";
  fields.cancel.textContent = isBusy ? "Close" : "Cancel";
  fields.save.hidden = false;
  form.ariaBusy = String(isBusy);
  $(".error", form).textContent = problem;
  question.replaceChildren();
}

function keep(draft) {
  if (edited(draft).length) keepDraft({ ...draft, isOpen: isShown(draft) });
  else dropDrafts(draft.key);
}

/** Never resolves if the person edits on, or leaves, in place of choosing. */
function ask(draft, title, detail, labels) {
  if (!isShown(draft)) throw new Error(`${title}.`);
  sending.delete(draft.key);
  showState();
  fields.save.hidden = true;
  return new Promise((resolve) => {
    const choose = (label) => {
      sending.set(draft.key, draft);
      showState();
      resolve(label);
    };
    const choices = labels.map((label) => button(label, () => choose(label)));
    const heading = h("h3", { tabIndex: -1 }, title);
    question.append(h("div", {}, heading, detail, h("div", { className: "buttons" }, choices)));
    heading.focus();
    question.scrollIntoView({ block: "nearest" });
  });
}

async function save(draft) {
  sending.set(draft.key, draft);
  showState();
  try {
    const saved = await submit(draft, (...question) => ask(draft, ...question));
    dropDrafts(draft.key);
    const isCurrent = isShown(draft);
    if (isCurrent) dialog.close();
    showOutcome(saved, { named: !isCurrent });
  } catch (error) {
    sending.delete(draft.key);
    if (error.status === 401) return;
    keep(draft);
    if (isShown(draft)) {
      fill(draft.values);
      showState(error.message);
      fields.save.focus();
    } else {
      const way = draft.base ? "Edit" : "Add memory";
      const message = `${excerpt(draft.values.content)}: ${error.message} ${way} reopens your draft.`;
      toast(message, { failed: true });
    }
  }
  sending.delete(draft.key);
  announceChange();
}

function leave() {
  dialog.close();
  keep(shown);
}

form.oninput = () => {
  shown.values = read();
  keep(shown);
  showState();
};

form.onsubmit = (event) => {
  event.preventDefault();
  if (!sending.has(shown.key)) save(shown);
};

dialog.oncancel = () => {
  leave();
  if (edited(shown).length && !sending.has(shown.key)) toast("Not saved yet. Your draft is kept.");
};

// A closed editor keeps no text, which might be erased later. Drafts are kept apart from it.
dialog.onclose = () => {
  if (dialog.open) return;
  fill({});
  question.replaceChildren();
  $(".error", form).textContent = "";
};

fields.cancel.onclick = () => {
  leave();
  if (!sending.has(shown.key)) dropDrafts(shown.key);
};

fields.content.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
