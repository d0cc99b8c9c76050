// The Memories view: the newest first, or what a search finds.

import { call, session } from "./api.js";
import { card } from "./card.js";
import { $, button, counted, h, loader, notice, splitList } from "./dom.js";
import { openEditor } from "./editor.js";

const PAGE_SIZE = 25;
const TYPING_PAUSE_MS = 250;

const form = $("#search");
const fields = form.elements;
const load = loader($("#results"));
const types = new Set(["fact", "preference", "decision", "goal", "routine", "constraint"]);
let offset = 0;
let includeWeak = false;
let typingTimer;

export function startBrowsing() {
  fields.scopes.replaceChildren(
    new Option("Any", ""),
    ...session.me.scopes.map((scope) => new Option(scope)),
  );
  showAll();
}

function filters() {
  const dayAt = (day, clock) => day && new Date(`${day}T${clock}`).toJSON();
  const all = {
    types: splitList(fields.types.value),
    scopes: splitList(fields.scopes.value),
    tags: splitList(fields.tags.value),
    subject: fields.subject.value.trim(),
    since: dayAt(fields.since.value, "00:00"),
    until: dayAt(fields.until.value, "23:59:59.999"),
  };
  return Object.entries(all).filter(([, value]) => value?.length);
}

async function refresh() {
  const query = fields.query.value.trim();
  const active = filters();
  $("#filter-count").textContent = active.length || "";
  $("#clear").hidden = !query && !active.length;
  const focused = document.activeElement;
  await (query
    ? load(() => search(query, active), showMatches)
    : load(() => list(active), showPage));
  if ($("#results .failed")) summarise("");
  if (!focused.isConnected && document.activeElement === document.body) refocus(focused);
}

// Cards are rebuilt after each change, which would otherwise lose a keyboard user's place.
function refocus(old) {
  const id = old.closest(".card")?.dataset.id;
  ($(`.card[data-id="${id}"] [name="${old.name}"]`) ?? $("#summary")).focus({
    preventScroll: true,
  });
}

function search(query, active) {
  // Looking is not using: a search from here must not change what an agent recalls.
  const body = { query, limit: PAGE_SIZE, touch: false, ...Object.fromEntries(active) };
  return call("POST", "search", includeWeak ? { ...body, min_similarity: 0 } : body);
}

async function list(active) {
  const pairs = active.flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  const page = await call(
    "GET",
    `memory?${new URLSearchParams([...pairs, ["limit", PAGE_SIZE], ["offset", offset]])}`,
  );
  if (page.memories.length || !page.offset) return page;
  // The last page has been emptied.
  offset = Math.max(0, Math.ceil(page.total / PAGE_SIZE) - 1) * PAGE_SIZE;
  return list(active);
}

function showPage({ memories, total, offset: first }) {
  const last = first + memories.length;
  const range = total > PAGE_SIZE ? `${first + 1}–${last} of ` : "";
  summarise(total ? `${range}${counted(total)}, newest first` : "No memories", total > PAGE_SIZE);
  $("#newer").disabled = first === 0;
  $("#older").disabled = last >= total;
  if (total) return cards(memories.map((memory) => ({ memory })));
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

function showMatches(matches) {
  summarise(
    matches.length
      ? `${counted(matches.length, "match", "matches")}, most confident first`
      : "No matches",
  );
  if (matches.length) return cards(matches);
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

function cards(results) {
  for (const { memory } of results) types.add(memory.type);
  $("#types").replaceChildren(...[...types].map((type) => new Option(type)));
  return h(
    "ul",
    { className: "cards" },
    results.map((result) => card(result.memory, filterBy, "confidence" in result && result)),
  );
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

function filterBy(name, value) {
  fields[name].value = value;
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
$("#newer").onclick = () => turnPage(-1);
$("#older").onclick = () => turnPage(1);
session.events.addEventListener("change", refresh);
