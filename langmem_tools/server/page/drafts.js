// What has been typed and not yet saved. It outlasts the editor, a reload and the token.

import { session } from "./api.js";

const KEY = "langmem-tools drafts";

const person = () => JSON.stringify([session.me.tenant_id, session.me.user_id]);

/** The drafts of whoever is signed in, oldest first. Anyone else's are dropped. */
export function drafts() {
  const stored = JSON.parse(sessionStorage.getItem(KEY));
  if (stored?.person === person()) return stored.drafts;
  dropAllDrafts();
  return [];
}

const store = (drafts) => sessionStorage.setItem(KEY, JSON.stringify({ person: person(), drafts }));

export const keepDraft = (draft) => store([...drafts().filter((d) => d.key !== draft.key), draft]);

/** The key of a draft that edits a memory is that memory's id. */
export const dropDrafts = (...keys) => store(drafts().filter(({ key }) => !keys.includes(key)));

export const dropAllDrafts = () => sessionStorage.removeItem(KEY);
