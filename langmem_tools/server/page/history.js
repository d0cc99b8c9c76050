// The dialog that shows how a fact has changed: its versions, what it ended and what ended it.

import { call, hasEnded } from "./api.js";
import { $, day, h, loader, times } from "./dom.js";
import { text } from "./text.js";

const output = $("#history .output");
const load = loader(output);

export async function showHistory({ id }) {
  await load(() => read(id), timeline);
  $("#history").showModal();
}

/** Dates can be edited, so they do not tell which of a memory's texts is its current one. */
async function read(id) {
  const records = await call("GET", `memory/${id}/timeline`);
  const ids = [...new Set(records.map((record) => record.id))];
  const current = async (id) => {
    const [only, ...others] = records.filter((record) => record.id === id);
    return [id, others.length ? await call("GET", `memory/${id}`) : only];
  };
  return { id, records, memories: new Map(await Promise.all(ids.map(current))) };
}

function timeline({ id, records, memories }) {
  const memory = memories.get(id);
  const isCurrent = (record) =>
    ["content", "updated_at"].every((name) => record[name] === memories.get(record.id)[name]);
  // Newest first, and a memory's current text always above its earlier ones.
  const begins = (record) =>
    Math.min(...[record, memories.get(record.id)].map((one) => new Date(one.valid_from)));
  const ordered = records
    .toReversed()
    .sort((a, b) => begins(b) - begins(a) || isCurrent(b) - isCurrent(a));
  const step = (record) => {
    const state = hasEnded(record) ? ["Ended ", day(record.valid_until)] : ["Current"];
    const facts = h("p", { className: "facts" }, isCurrent(record) ? state : "Earlier version", [
      " · from ",
      day(record.valid_from),
      ` · by ${record.created_by}`,
    ]);
    return h("li", {}, facts, text(record));
  };
  const details = {
    Id: memory.id,
    Created: new Date(memory.created_at).toLocaleString(),
    Updated: new Date(memory.updated_at).toLocaleString(),
    Confirmed: memory.confirmations && times(memory.confirmations),
    Metadata: Object.keys(memory.metadata).length && JSON.stringify(memory.metadata, null, 2),
  };
  const rows = Object.entries(details).filter(([, value]) => value);
  return [
    h("ol", { className: "timeline" }, ordered.map(step)),
    records.length === 1 && h("p", {}, "There are no earlier versions."),
    h(
      "dl",
      {},
      rows.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
    ),
  ];
}

$("#history").onclose = () => output.replaceChildren();
