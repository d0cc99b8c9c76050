// Builds the page's parts. Strings only ever become text nodes, so stored text stays text.

const POLL_MS = 4000;

export const $ = (selector, root = document) => root.querySelector(selector);

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.ariaHidden = "true";
  svg.appendChild(document.createElementNS(namespace, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

export const button = (label, onclick, className = "") =>
  h("button", { type: "button", className, onclick }, label);

/** What stands in place of a list that is empty. */
export const notice = (title, advice, action) =>
  h("div", { className: "notice" }, h("h2", {}, title), h("p", {}, advice), action);

/**
 * Fills an element from the server. An answer is dropped if a later one has been asked for.
 * With `unless`, the load is silent: it shows no wait or failure, nor an answer that passes that test.
 */
export function loader(element) {
  let latest = 0;
  return async function load(ask, render, { unless } = {}) {
    const turn = ++latest;
    if (!unless) element.ariaBusy = "true";
    const outcome = await ask().then(
      (answer) => !unless?.(answer) && (() => render(answer)),
      (error) => !unless && (() => failure(error, () => load(ask, render))),
    );
    if (turn !== latest || !outcome) return;
    element.ariaBusy = "false";
    element.replaceChildren(...[outcome()].flat().filter(Boolean));
  };
}

/** Calls `refresh` when an element comes into view, and every few seconds while it stays there. */
export function keepFresh(element, refresh) {
  let isRunning = false;
  async function run() {
    const isIdle = element.ariaBusy !== "true" && !$(".failed", element);
    if (isRunning || !isIdle || document.hidden || !element.checkVisibility()) return;
    isRunning = true;
    await refresh().finally(() => (isRunning = false));
  }
  setInterval(run, POLL_MS);
  document.addEventListener("visibilitychange", run);
  document.addEventListener("tabchange", run);
}

function failure(error, retry) {
  const element = notice("That did not work", error.message, button("Try again", retry));
  element.role = "alert";
  element.classList.add("failed");
  return element;
}

let toastTimer;

export function toast(message, { failed = false, action } = {}) {
  const element = $("#toast");
  element.replaceChildren(message, action ?? "");
  element.classList.toggle("failed", failed);
  // Shown afresh, it lies above any dialog that has opened since.
  element.togglePopover(false);
  element.togglePopover(true);
  clearTimeout(toastTimer);
  const seconds = action ? 30 : failed ? 10 : 5;
  toastTimer = setTimeout(() => element.replaceChildren(), seconds * 1000);
}

/** An event handler that runs once at a time, and shows its wait and its error. */
export function attempt(action) {
  let running = false;
  return async (event) => {
    event.preventDefault();
    if (running) return;
    running = true;
    const control = event.currentTarget;
    control.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message, { failed: true });
    } finally {
      running = false;
      control.ariaBusy = "false";
    }
  };
}

export function confirmed(title, verb, ...detail) {
  const dialog = $("#confirm");
  $("h2", dialog).textContent = title;
  $(".danger", dialog).textContent = verb;
  $("#confirm-detail").replaceChildren(...detail);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      $("#confirm-detail").replaceChildren();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export const counted = (count, one = "memory", many = "memories") =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export const times = (count) => (count === 1 ? "once" : counted(count, "time", "times"));

/** A time as a date field holds it: in this zone, to the minute. */
export function localTime(iso) {
  const time = new Date(iso);
  return new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, -8);
}

export const day = (iso, options) =>
  h(
    "time",
    { dateTime: iso, title: new Date(iso).toLocaleString() },
    new Date(iso).toLocaleString(undefined, { dateStyle: "medium", ...options }),
  );

/** The day, and the hour unless that is midnight. */
export const moment = (iso) => day(iso, !localTime(iso).endsWith("T00:00") && { timeStyle: "short" });
