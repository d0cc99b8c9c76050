// Signing in, the tabs, and what acts on all of a person's memories.

import { call, request, session } from "./api.js";
import { startBrowsing } from "./browse.js";
import "./context.js";
import { $, attempt, button, confirmed, counted, h, toast } from "./dom.js";
import { dropAllDrafts } from "./drafts.js";
import { openEditor, resumeEditing } from "./editor.js";
import "./forget.js";
import { refreshReview } from "./review.js";

// Holds a message for the page to show after it has reloaded.
const PARTING = "langmem-tools message";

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
  refreshReview();
  resumeEditing();
  const message = sessionStorage.getItem(PARTING);
  sessionStorage.removeItem(PARTING);
  if (message) toast(message);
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
  document.dispatchEvent(new Event("tabchange"));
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

async function download(path, name) {
  const href = URL.createObjectURL(await (await request("GET", path)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

const countEverything = async () => (await call("DELETE", "me?dry_run=true")).erased;

async function eraseEverything(count) {
  const warning = `This erases ${counted(count)}: all that is by or about ${session.me.user_id}, in every workspace and session, pinned or not. It cannot be undone.`;
  const copy = attempt(() => download("me/data", "my-data.json"));
  const detail = [h("p", {}, warning), h("p", {}, button("Download all of it first", copy))];
  if (!(await confirmed("Erase everything?", "Erase everything", ...detail))) return;
  // An agent may have saved more while the question was open.
  const now = await countEverything();
  if (now > count) return eraseEverything(now);
  const { erased } = await call("DELETE", "me");
  dropAllDrafts();
  // Reloading leaves none of the erased text in any view, field or suggestion.
  sessionStorage.setItem(PARTING, `Erased ${counted(erased)}.`);
  location.reload();
}

$("#export").onclick = attempt(() => download("export?everywhere=true", "memories.jsonl"));
$("#erase-user").onclick = attempt(async () => eraseEverything(await countEverything()));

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
