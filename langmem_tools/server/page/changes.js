// The changes that one click makes. Each applies to the memory as it was shown, or asks.

import { announceChange, announceErasure, call } from "./api.js";
import { attempt, button, confirmed, counted, h, toast } from "./dom.js";
import { dropDrafts } from "./drafts.js";
import { quote } from "./text.js";

/** Resolves to whether the change was made. `undo` has the fields that would take it back. */
async function change(memory, fields, verb, done, undo) {
  const path = `memory/${memory.id}`;
  try {
    const changed = await call("PUT", path, fields, { unchanged: memory });
    const takeBack = attempt(() => change(changed, undo, "Undo", "Undone."));
    toast(done, { action: undo && button("Undo", takeBack, "link") });
    return true;
  } catch (error) {
    if (error.status !== 412) throw error;
    const current = await call("GET", path);
    const both = [quote("You saw", memory), quote("It now says", current)];
    const isWanted =
      current.content === memory.content ||
      (await confirmed("This memory has just been changed", `${verb} anyway`, ...both));
    return isWanted && (await change(current, fields, verb, done, undo));
  } finally {
    announceChange();
  }
}

export const togglePin = (memory) =>
  memory.pinned
    ? change(memory, { pinned: false }, "Unpin", "Unpinned.")
    : change(memory, { pinned: true }, "Pin", "Pinned. Agents cannot change or forget it.");

export const bringBack = (memory) =>
  change(memory, { valid_until: null }, "Keep it true", "Kept as true.");

/** Ends a memory when its successor began, or else now. */
export function end(memory, successor) {
  const fields = { valid_until: successor?.valid_from ?? new Date().toISOString() };
  const undo = { valid_until: memory.valid_until };
  return change(memory, fields, "End it", "Ended. It stays in the list.", undo);
}

/** Erases all of these, or none if one has changed since it was shown. */
export async function erase(memories, done) {
  try {
    const shown = memories.map(({ id, updated_at }) => ({ id, updated_at }));
    await call("POST", "erase", { memories: shown });
    dropDrafts(...memories.map(({ id }) => id));
    announceErasure();
    // The server keeps nothing, so this button holds the only copy, for as long as it is shown.
    const undo = attempt(() => restore(memories));
    toast(done, { action: button("Undo", undo, "link") });
  } finally {
    announceChange();
  }
}

async function restore(memories) {
  await call("POST", "restore", { memories });
  toast(`Restored ${counted(memories.length)}.`);
  announceChange();
}

export async function remove(memory) {
  const warning = h("p", {}, "Its history goes with it, and Undo does not bring that back.");
  if (!(await confirmed("Delete this memory?", "Delete", quote("", memory), warning))) return;
  await erase([memory], "Deleted.");
}
