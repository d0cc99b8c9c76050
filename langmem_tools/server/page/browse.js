// The Memories view: the newest first, or what a search finds.

import { call, hasEnded, session } from "./api.js";
import { card } from "./card.js";
import { $, button, counted, h, keepFresh, loader, notice } from "./dom.js";
import { openEditor } from "./editor.js";
import { known, parseLabels, scopeOption, usualLabels } from "./labels.js";

const PAGE_SIZE = 25;
// A search looks this far past the page that is shown, up to the most that the server returns.
const MATCHES = { ahead: 100, most: 1000 };
const TYPING_PAUSE_MS = 250;

const form = $("#search");
const fields = form.elements;
const results = $("#results");
const load = loader(results);
let offset = 0;
let includeWeak = false;
let typingTimer, drawn;

export function startBrowsing() {
  fields.scopes.replaceChildren(new Option("Any", ""), ...session.me.scopes.map(scopeOption));
  showAll();
}

function filters() {
  const dayAt = (day, clock) => day && new Date(`${day}T${clock}`).toJSON();
  const all = {
    types: parseLabels(fields.types.value, "types"),
    scopes: [fields.scopes.value].filter(Boolean),
    tags: parseLabels(fields.tags.value, "tags"),
    subject: fields.subject.value.trim(),
    since: dayAt(fields.since.value, "00:00"),
    until: dayAt(fields.until.value, "23:59:59.999"),
    as_of: dayAt(fields.as_of.value, "23:59:59.999"),
  };
  return Object.entries(all).filter(([, value]) => value?.length);
}

async function refresh(options) {
  const query = fields.query.value.trim();
  const active = filters();
  $("#filter-count").textContent = active.length || "";
  $("#clear").hidden = !query && !active.length;
  const focused = document.activeElement;
  const ask = async () => withStates(await (query ? search(query, active) : list(active)));
  await load(ask, query ? showMatches : showPage, options);
  if ($(".failed", results)) summarise("");
  if (!focused.isConnected && document.activeElement === document.body) refocus(focused);
}

// Confidence drifts by the second, and is no reason to redraw.
const essence = ({ total, items }) =>
  JSON.stringify([total, items.map((one) => [one.memory, one.isEnded, one.successor, one.doubt])]);

// Cards are rebuilt after each change, which would otherwise lose a keyboard user's place.
function refocus(old) {
  const id = old.closest(".card")?.dataset.id;
  ($(`.card[data-id="${id}"] [name="${old.name}"]`) ?? $("#summary")).focus({
    preventScroll: true,
  });
}

async function search(query, active) {
  const limit = Math.min(offset + MATCHES.ahead, MATCHES.most);
  // Looking is not using: a search from here must not change what an agent recalls.
  const body = { query, limit, touch: false, ...Object.fromEntries(active) };
  const matches = await call("POST", "search", includeWeak ? { ...body, min_similarity: 0 } : body);
  const total = matches.length;
  const first = Math.min(offset, lastPage(total));
  return { items: matches.slice(first, first + PAGE_SIZE), first, total, isCut: total === limit };
}

async function list(active, first = offset) {
  const pairs = active.flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  const { memories, total } = await call(
    "GET",
    `memory?${new URLSearchParams([...pairs, ["limit", PAGE_SIZE], ["offset", first]])}`,
  );
  if (first > lastPage(total)) return list(active, lastPage(total));
  return { items: memories.map((memory) => ({ memory })), first, total };
}

const lastPage = (total) => Math.max(0, Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE;

/** Adds what a card shows beside its memory: whether it has ended and why, and any open doubt. */
async function withStates(page) {
  const { as_of } = Object.fromEntries(filters());
  const find = (id) =>
    page.items.find(({ memory }) => memory.id === id)?.memory ??
    // It may have been erased.
    call("GET", `memory/${id}`).catch(() => null);
  const ids = new URLSearchParams(page.items.map(({ memory }) => ["ids", memory.id]));
  const doubts = ids.size && !as_of ? await call("GET", `review?${ids}`) : [];
  const items = page.items.map(async ({ memory, ...figures }) => {
    const isEnded = hasEnded(memory, as_of);
    const successor = isEnded && memory.superseded_by && (await find(memory.superseded_by));
    const doubt = doubts.find((one) => one.memory.id === memory.id);
    return { memory, isEnded, successor, doubt, ...figures };
  });
  return { ...page, items: await Promise.all(items) };
}

/** Sets the summary and the paging buttons. */
function place(page, what, [back, forth]) {
  const { items, first, total, isCut } = page;
  const last = first + items.length;
  const range = total > PAGE_SIZE ? `${first + 1}–${last} of ${isCut ? "at least " : ""}` : "";
  summarise(range + what, total > PAGE_SIZE);
  Object.assign($("#back"), { textContent: back, disabled: first === 0 });
  Object.assign($("#forth"), { textContent: forth, disabled: last >= total });
  [offset, drawn] = [first, essence(page)];
}

function showPage(page) {
  const { total, items } = page;
  place(page, total ? `${counted(total)}, newest first` : "No memories", ["Newer", "Older"]);
  if (total) return cards(items);
  if (filters().length) {
    return notice(
      "Nothing passes these filters",
      "Loosen them, or clear them.",
      button("Clear filters", showAll),
    );
  }
  const add =
    session.me.writable_scopes.length && button("Add the first one", () => openEditor(), "primary");
  return notice(
    "Nothing is remembered yet",
    "What an agent saves for you appears here, where you can correct or erase it.",
    add,
  );
}

function showMatches(page) {
  const { total, items } = page;
  const what = `${counted(total, "match", "matches")}, most confident first`;
  place(page, total ? what : "No matches", ["Previous", "Next"]);
  if (total) return cards(items);
  const showWeak = () => {
    includeWeak = true;
    refresh();
  };
  return notice(
    "Nothing relevant",
    "An agent would recall nothing for this.",
    !includeWeak && button("Show the closest anyway", showWeak),
  );
}

function cards(items) {
  for (const { memory } of items) {
    known.types.add(memory.type);
    for (const tag of memory.tags) known.tags.add(tag);
  }
  suggestTypes();
  return h(
    "ul",
    { className: "cards" },
    items.map((item) => card(item, filterBy, { isPast: Boolean(fields.as_of.value) })),
  );
}

const suggestTypes = () =>
  $("#types").replaceChildren(...[...known.types].map((type) => new Option(type)));

function forgetLabels() {
  Object.assign(known, usualLabels());
  suggestTypes();
}

function summarise(text, paged = false) {
  $("#summary").textContent = text;
  $("#pages").hidden = !paged;
}

function restart() {
  clearTimeout(typingTimer);
  [offset, includeWeak] = [0, false];
  refresh();
}

function showAll() {
  form.reset();
  restart();
}

function showFilters(shown) {
  $("#filters").hidden = !shown;
  $("#toggle-filters").ariaExpanded = String(shown);
}

function filterBy(values) {
  for (const [name, value] of Object.entries(values)) fields[name].value = value;
  showFilters(true);
  restart();
}

async function turnPage(step) {
  offset = Math.max(0, offset + step * PAGE_SIZE);
  await refresh();
  $("#summary").focus({ preventScroll: true });
  scrollTo(0, 0);
}

form.onsubmit = (event) => {
  event.preventDefault();
  restart();
};
form.oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(restart, TYPING_PAUSE_MS);
};
$("#toggle-filters").onclick = () => showFilters($("#filters").hidden);
$("#clear").onclick = () => {
  showAll();
  fields.query.focus();
};
$("#back").onclick = () => turnPage(-1);
$("#forth").onclick = () => turnPage(1);
session.events.addEventListener("change", () => session.token && refresh());
session.events.addEventListener("erased", forgetLabels);
// Shows what agents have done meanwhile. If that is nothing, the page is left as it is.
keepFresh(results, async () => {
  const before = drawn;
  await refresh({ unless: (page) => essence(page) === drawn });
  if (drawn !== before) session.events.dispatchEvent(new Event("noticed"));
});
