// Builds the page's parts. Strings only ever become text nodes, so stored text stays text.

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

/** Fills an element from the server. An answer is dropped if a later one has been asked for. */
export function loader(element) {
  let latest = 0;
  return async function load(ask, render) {
    const turn = ++latest;
    element.ariaBusy = "true";
    const outcome = await ask().then(
      (answer) => () => render(answer),
      (error) => () => failure(error, () => load(ask, render)),
    );
    if (turn !== latest) return;
    element.ariaBusy = "false";
    element.replaceChildren(...[outcome()].flat().filter(Boolean));
  };
}

function failure(error, retry) {
  const element = notice("That did not work", error.message, button("Try again", retry));
  element.role = "alert";
  element.classList.add("failed");
  return element;
}

let toastTimer;

export function toast(message, { failed = false } = {}) {
  const element = $("#toast");
  element.textContent = message;
  element.classList.toggle("failed", failed);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), failed ? 10000 : 5000);
}

/** An event handler that runs once at a time, and shows its error. */
export function attempt(action, report = (message) => toast(message, { failed: true })) {
  let running = false;
  return async (event) => {
    event?.preventDefault();
    if (running) return;
    running = true;
    try {
      await action();
    } catch (error) {
      report(error.message);
    } finally {
      running = false;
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
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

export const counted = (count, one = "memory", many = "memories") =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export const splitList = (text) =>
  text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);

const UNITS = { year: 31557600, month: 2629800, day: 86400, hour: 3600, minute: 60 };
const relative = new Intl.RelativeTimeFormat("en");

export function time(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(seconds) >= size) ?? [];
  const text = unit ? relative.format(Math.round(seconds / size), unit) : "just now";
  return h("time", { dateTime: iso, title: new Date(iso).toLocaleString() }, text);
}
