// Calls to the server, and the token that they carry.

const KEY = "langmem-tools token";

export const session = {
  /** The answer to `GET /me`, once signed in. */
  me: null,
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

export const canWrite = (memory) => session.me.writable_scopes.includes(memory.scope);

export async function request(method, path, body) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(session.token)}` };
  if (body) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  } catch {
    throw new Error("The server did not answer. Check that langmem-tools serve is running.");
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The server answered with status ${response.status}.`;
  if (response.status === 401) session.events.dispatchEvent(new CustomEvent("refused", { detail }));
  throw new Error(detail);
}

export const call = async (method, path, body) => (await request(method, path, body)).json();
