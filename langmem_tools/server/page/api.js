// Calls to the server, and the token that they carry.

import { inFormWords } from "./wording.js";

const KEY = "langmem-tools token";
const PATIENCE_MS = 30000;

export const session = {
  /** The answer to `GET /me`, once signed in. */
  me: null,
  zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  events: new EventTarget(),
  get token() {
    return sessionStorage.getItem(KEY);
  },
  set token(token) {
    if (token) sessionStorage.setItem(KEY, token);
    else sessionStorage.removeItem(KEY);
  },
};

/** Tells every view that what it shows may be out of date. */
export const announceChange = () => session.events.dispatchEvent(new Event("change"));

/** Tells every view to let go of texts that it holds, since they may have been erased. */
export const announceErasure = () => session.events.dispatchEvent(new Event("erased"));

export const hasEnded = ({ valid_until }, by = Date.now()) =>
  Boolean(valid_until) && new Date(valid_until) <= new Date(by);

export const canWrite = (memory) => session.me.writable_scopes.includes(memory.scope);

/** With `unchanged`, a memory as it was read, the error's `status` is 412 if it has changed. */
export async function request(method, path, body, { unchanged, signal } = {}) {
  const headers = {
    Authorization: `Bearer ${encodeURIComponent(session.token)}`,
    ...(session.zone && { "Time-Zone": session.zone }),
    ...(body && { "Content-Type": "application/json" }),
    ...(unchanged && { "If-Match": `"${unchanged.updated_at}"` }),
  };
  let response;
  try {
    response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch {
    const doubt = signal?.aborted && method !== "GET" ? " in time, and may yet do as asked" : "";
    throw new Error(`The server did not answer${doubt}. Check that langmem-tools serve is running.`);
  }
  if (response.ok) return response;
  const { status } = response;
  const problem = await response.json().catch(() => ({}));
  const detail = inFormWords(problem.detail ?? `The server answered with status ${status}.`);
  if (status === 401) session.events.dispatchEvent(new CustomEvent("refused", { detail }));
  throw Object.assign(new Error(detail), { status });
}

export async function call(method, path, body, options) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  return (await request(method, path, body, { signal, ...options })).json();
}
