// The dialog that shows how a fact has changed: its versions, what it ended and what ended it.

import { call, hasEnded } from "./api.js";
import { $, day, h, loader, times } from "./dom.js";
import { text } from "./text.js";

const load = loader($("#history .output"));

export async function showHistory({ id }) {
  const paths = [`memory/${id}`, `memory/${id}/timeline`];
  await load(() => Promise.all(paths.map((path) => call("GET", path))), timeline);
  $("#history").showModal();
}

function timeline([memory, records]) {
  const latest = new Map(records.map((record) => [record.id, record]));
  const step = (record) => {
    const state = hasEnded(record) ? ["Ended ", day(record.valid_until)] : ["Current"];
    const facts = h(
      "p",
      { className: "facts" },
      latest.get(record.id) === record ? state : "Earlier version",
      [" · from ", day(record.valid_from), ` · by ${record.created_by}`],
    );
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
    h("ol", { className: "timeline" }, records.toReversed().map(step)),
    records.length === 1 && h("p", {}, "There are no earlier versions."),
    h(
      "dl",
      {},
      rows.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
    ),
  ];
}
