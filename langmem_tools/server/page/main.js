// Signing in, the tabs, and what acts on all of a person's memories.

import { announceChange, announceErasure, call, request, session } from "./api.js";
import { startBrowsing } from "./browse.js";
import "./context.js";
import { $, attempt, confirmed, counted, h, toast } from "./dom.js";
import { dropAllDrafts } from "./drafts.js";
import { openEditor, resumeEditing } from "./editor.js";
import "./forget.js";

const signInForm = $("#sign-in");
const tabs = [...document.querySelectorAll("[role=tab]")];

function showSignedIn(signedIn, problem = "") {
  for (const part of document.querySelectorAll("[data-signed-in]")) part.hidden = !signedIn;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  signInForm.hidden = signedIn;
  signInForm.reset();
  $(".error", signInForm).textContent = problem;
  if (!signedIn) signInForm.elements.token.focus();
}

async function start() {
  if (!session.token) return showSignedIn(false);
  try {
    session.me = await call("GET", "me");
  } catch (error) {
    if (error.status !== 422 || !session.zone) return showSignedIn(false, error.message);
    // The server does not know this browser's time zone, and so keeps to its own.
    session.zone = null;
    return start();
  }
  const { me } = session;
  const others = ["workspace", "session", "team", "agent", "domain", "tenant"]
    .filter((name) => me[`${name}_id`] && !(name === "tenant" && me.tenant_id === "default"))
    .map((name) => `${name} ${me[`${name}_id`]}`);
  $("#identity").textContent = [me.user_id, ...others].join(" · ");
  showSignedIn(true);
  $("#add").hidden = !me.writable_scopes.length;
  $("#erase-user").hidden = !me.writable_scopes.includes("user");
  startBrowsing();
  resumeEditing();
}

// Reloading leaves nothing of the last person on the page.
function switchTo(token) {
  session.token = token;
  location.reload();
}

const tokenIn = (link) => link.match(/[#&]token=(\w+)/)?.[1];

// The link's token comes in the fragment, which is never sent, and is taken out of the address.
function tokenInLink() {
  const token = tokenIn(location.hash);
  if (token) history.replaceState(null, "", location.pathname);
  return token;
}

function selectTab(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    $(`#${tab.getAttribute("aria-controls")}`).hidden = tab !== chosen;
  }
}

tabs.forEach((tab, at) => {
  tab.onclick = () => selectTab(tab);
  tab.onkeydown = ({ key }) => {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[key];
    if (to === undefined) return;
    const next = tabs.at(to % tabs.length);
    selectTab(next);
    next.focus();
  };
});

document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  selectTab(tabs[0]);
  $("#search [name=query]").focus();
};

for (const close of document.querySelectorAll("[data-close]")) {
  close.onclick = () => close.closest("dialog").close();
}

$("#add").onclick = () => openEditor();
$("#sign-out").onclick = () => {
  dropAllDrafts();
  switchTo(null);
};

$("#export").onclick = attempt(async () => {
  const href = URL.createObjectURL(await (await request("GET", "export")).blob());
  h("a", { href, download: "memories.jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
});

$("#erase-user").onclick = attempt(async () => {
  const warning = `This erases all that is by or about ${session.me.user_id}, in every scope and workspace, pinned memories too. It cannot be undone.`;
  if (!(await confirmed("Erase everything?", "Erase everything", h("p", {}, warning)))) return;
  toast(`Erased ${counted((await call("DELETE", "me")).erased)}.`);
  dropAllDrafts();
  announceErasure();
  announceChange();
});

signInForm.onsubmit = (event) => {
  event.preventDefault();
  const pasted = signInForm.elements.token.value.trim();
  switchTo(tokenIn(pasted) ?? pasted);
};

session.events.addEventListener("refused", ({ detail }) => {
  if (!session.token) return;
  session.token = null;
  showSignedIn(false, detail);
});

window.onhashchange = () => {
  const token = tokenInLink();
  if (token) switchTo(token);
};

session.token = tokenInLink() ?? session.token;
start();
