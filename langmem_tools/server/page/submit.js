// Sends a draft, and asks first wherever that would overwrite something unseen.
//
// A draft has `base`, the memory that it edits, if any; `start`, the form's values for that
// memory; and `values`, what the form holds. `ask(title, detail, labels)` resolves to the label
// that was chosen.

import { call, hasEnded } from "./api.js";
import { day, h, localTime } from "./dom.js";
import { formatLabels, parseLabels } from "./labels.js";
import { excerpt, quote } from "./text.js";
import { LABELS } from "./wording.js";

const TEXTS = ["content", "type", "scope", "topic", "subject", "description"];
const TIMES = ["expires_at", "due_at", "valid_from", "valid_until"];
export const FIELDS = [...TEXTS, ...TIMES, "tags", "pinned"];

export function valuesOf(memory) {
  const value = (name) => {
    if (name === "tags") return formatLabels(memory.tags ?? []);
    if (name === "pinned") return Boolean(memory.pinned);
    const given = name === "expires_at" ? (memory.expires_at ?? memory.paused_expiry) : memory[name];
    return given && TIMES.includes(name) ? localTime(given) : (given ?? "");
  };
  return Object.fromEntries(FIELDS.map((name) => [name, value(name)]));
}

export const edited = ({ start, values }) => FIELDS.filter((name) => values[name] !== start[name]);

// Only what was touched is sent, so the rest survives, even what a form field cannot hold.
function changes(draft) {
  const field = (name, value = draft.values[name]) => {
    if (name === "tags") return parseLabels(value, "tags");
    if (value === "") return null;
    return TIMES.includes(name) ? new Date(value).toISOString() : value;
  };
  return Object.fromEntries(edited(draft).map((name) => [name, field(name)]));
}

/** Resolves to the server's `Saved`, or to one whose status is "edited" or "unchanged". */
export const submit = (draft, ask) => (draft.base ? edit(draft, ask) : add(draft, ask));

async function topicHolder({ values: { topic, subject, scope } }) {
  if (topic.trim()) return call("GET", `topic?${new URLSearchParams({ topic, subject, scope })}`);
}

async function add(draft, ask, agreed) {
  const { values } = draft;
  const holder = await topicHolder(draft);
  if (!holder || holder.content === values.content) {
    return call("POST", "memory", { scope: values.scope, ...changes(draft) });
  }
  if (holder.content === agreed) return replace(draft);
  const choice = await ask(
    `${holder.pinned ? "A pinned" : "Another"} memory has the topic ${excerpt(holder.topic)}`,
    [quote("It says", holder), h("p", {}, "Replacing it keeps this text in its history.")],
    ["Keep both", "Replace it"],
  );
  if (choice === "Keep both") values.topic = "";
  return add(draft, ask, holder.content);
}

/** A replacement keeps the labels that a save leaves out, so here the form gives all of them. */
async function replace(draft) {
  const { scope, type, pinned } = draft.values;
  const saved = await call("POST", "memory", { ...changes(draft), scope, type, pinned });
  const [form, stored] = [draft.values, valuesOf(saved.memory)];
  const inherited = ["description", "tags"].filter((name) => stored[name] && !form[name]);
  if (!inherited.length) return saved;
  const cleared = Object.fromEntries(inherited.map((name) => [name, null]));
  const options = { unchanged: saved.memory };
  return { ...saved, memory: await call("PUT", `memory/${saved.memory.id}`, cleared, options) };
}

/** Agents are not told what has ended, so a correction would otherwise go unseen. */
async function askIfTrueNow(draft, ask) {
  const { base, values } = draft;
  const touched = edited(draft);
  if (!hasEnded(base) || !touched.includes("content") || touched.includes("valid_until")) return;
  const choice = await ask(
    "Is this true now?",
    [h("p", {}, "It ended on ", day(base.valid_until), ", so agents take it as past.")],
    ["No, keep it ended", "Yes, it is true now"],
  );
  if (choice === "Yes, it is true now") values.valid_until = "";
  // A plan that has passed has no end of its own, and new words might drop its date.
  else if (base.due_at && !base.superseded_by) return { valid_until: base.valid_until };
}

/** The other memories that say the same, or may contradict it. Saving does not depend on them. */
const relatedTo = (path) => call("GET", `${path}/related`).catch(() => []);

async function edit(draft, ask) {
  const { base, values } = draft;
  const path = `memory/${base.id}`;
  if (!edited(draft).length && !values.drop_history) return { status: "unchanged", memory: base };
  if (edited(draft).some((name) => ["topic", "subject", "scope"].includes(name))) {
    const holder = await topicHolder(draft);
    if (holder && holder.id !== base.id) {
      throw new Error(`${excerpt(holder.content)} has that topic. Choose another topic.`);
    }
  }
  const ending = await askIfTrueNow(draft, ask);
  const body = { ...changes(draft), ...ending, keep_history: !values.drop_history };
  // Other wordings of the old text can only be found while the memory still has it.
  const before = body.content ? await relatedTo(path) : [];
  try {
    const memory = await call("PUT", path, body, { unchanged: base });
    const after = body.content ? await relatedTo(path) : [];
    const related = new Map([...before, ...after].map((other) => [other.id, other]));
    return { status: "edited", memory, related: hasEnded(memory) ? [] : [...related.values()] };
  } catch (error) {
    if (error.status === 404) await saveAsNew(draft, ask);
    else if (error.status === 412) await merge(draft, await call("GET", path), ask);
    else throw error;
  }
  return submit(draft, ask);
}

async function saveAsNew(draft, ask) {
  await ask("This memory was erased while you were editing it", [], ["Save as a new memory"]);
  Object.assign(draft, { base: null, start: valuesOf({}) });
}

/** Moves the draft onto the current memory. Any change of text needs the person's word. */
async function merge(draft, current, ask) {
  const { values } = draft;
  const [before, theirs] = [valuesOf(draft.base), valuesOf(current)];
  const changed = FIELDS.filter((name) => theirs[name] !== before[name]);
  const mine = ["content", ...edited(draft)];
  const clashes = changed.filter((name) => mine.includes(name) && values[name] !== theirs[name]);
  let kept = [];
  if (clashes.length) {
    const describe = (side) => ({
      content: clashes
        .map((name) => (name === "content" ? side[name] : `${LABELS[name]}: ${side[name] || "none"}`))
        .join("\n"),
    });
    const fate = values.drop_history ? "erases theirs for good" : "keeps their text in the history";
    const choice = await ask(
      "This memory was changed while you were editing it",
      [
        quote("Theirs", describe(theirs)),
        quote("Yours", describe(values)),
        clashes.includes("content") && h("p", {}, `Saving yours ${fate}.`),
      ],
      ["Keep theirs", "Save mine"],
    );
    if (choice === "Save mine") kept = clashes;
    else values.drop_history = false;
  }
  for (const name of changed) {
    draft.start[name] = theirs[name];
    if (!kept.includes(name)) values[name] = theirs[name];
  }
  draft.base = current;
}
