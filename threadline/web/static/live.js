// Live updates: fetch this page again and patch what differs. Forms are never touched, and asks never move.

const main = document.getElementById("main");
const offline = document.getElementById("offline");
const SETTLING = 1000; // ms for which a button that has just appeared or moved ignores presses
const GUARDED = ".ask form button, #resume button";
const MAX_SETTLED = 40; // cards, since a map's thousands of asks may be decided while the page is open
const settling = new WeakMap();

let latest = 0;
let shown = null;

/** Whether a button arrived under the pointer too recently for a press to have been meant for it. */
export const isSettling = (button) => settling.has(button);

let newest;

/** Resolves once the page is up to date, also if a later refresh overtakes this one. */
export const refresh = () => (newest = load());

async function load() {
  const mine = ++latest;
  let response, text;
  try {
    response = await fetch(location.href);
    text = await response.text();
  } catch {
    return say("The page's server doesn't answer. Trying again…");
  }
  if (mine !== latest) return newest;
  if (text === shown) return caughtUp();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.status === 401) return say("You are no longer signed in. Load the page again.");
  // Someone else has signed in from another tab, and whatever is pressed here now goes under their name.
  if (page.getElementById("main") && visitorOf(page) !== visitorOf(document)) return location.reload();
  if (!page.querySelector("#main[data-live]")) {
    return say(page.getElementById("problem")?.textContent ?? `Updates fail (${response.status}).`);
  }
  shown = text;
  update(page);
  caughtUp();
}

const visitorOf = (page) => page.getElementById("visitor")?.textContent;

function caughtUp() {
  say("");
  if (main.querySelector("[data-pending]")) return;
  for (const notice of main.querySelectorAll(".kept[data-message]")) notice.remove();
}

// The inbox opens on its first ask. Its address then names that one, so that no update puts another in its place.
function pin() {
  const pane = main.querySelector("[data-pin]");
  if (!pane?.offsetParent) return;
  history.replaceState(null, "", pane.dataset.pin);
  pane.removeAttribute("data-pin");
}

function say(message) {
  if (offline.textContent !== message) offline.textContent = message;
  offline.hidden = !message;
}

function update(page) {
  const following = [...main.querySelectorAll("[data-follow]")].filter(isAtEnd);
  const known = new Set(main.querySelectorAll("[data-follow]"));
  guarding(() => {
    document.title = page.title;
    patch(document.getElementById("sections"), page.getElementById("sections"));
    patch(main, page.getElementById("main"));
  });
  pin();
  for (const box of main.querySelectorAll("[data-follow]")) {
    if (following.includes(box) || !known.has(box)) box.scrollTop = box.scrollHeight;
  }
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;

/** Make a change to the page, and disarm for a moment each deciding button that it adds or moves. */
export function guarding(change) {
  const before = new Map([...main.querySelectorAll(GUARDED)].map((button) => [button, button.getBoundingClientRect()]));
  const focused = document.activeElement?.closest(".ask");
  change();
  if (focused && !focused.contains(document.activeElement)) focused.querySelector(".outcome")?.focus({ preventScroll: true });
  for (const button of main.querySelectorAll(GUARDED)) {
    const [was, now] = [before.get(button), button.getBoundingClientRect()];
    const stayed = was && Math.abs(was.top - now.top) < 4 && Math.abs(was.left - now.left) < 4;
    if (now.width && !stayed) disarm(button);
  }
}

export function disarm(button) {
  clearTimeout(settling.get(button));
  button.setAttribute("aria-disabled", "true");
  settling.set(button, setTimeout(() => arm(button), SETTLING));
}

function arm(button) {
  settling.delete(button);
  button.removeAttribute("aria-disabled");
}

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.matches("[data-filters]")) addOptions(node, fresh);
  if (node.matches("form, [data-keep]")) return;
  const theirs = (name) => ["open", "aria-expanded", "style"].includes(name); // what the person or a script has set
  for (const { name } of [...node.attributes]) {
    if (!fresh.hasAttribute(name) && !theirs(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value && !theirs(name)) node.setAttribute(name, value);
  }
  (node.id === "asks" ? patchAsks : patchChildren)(node, fresh);
}

// A program may first be offered while the page is open.
function addOptions(form, fresh) {
  const known = new Set([...form.program.options].map((option) => option.value));
  form.program.append(...[...fresh.program.options].filter((option) => !known.has(option.value)));
}

const key = (node) => node.getAttribute?.("id") ?? "";

// What stays is never detached, since that would take away its focus and its scroll position.
function patchChildren(node, fresh) {
  const wanted = new Set([...fresh.children].map(key));
  const keyed = new Map();
  for (const child of [...node.children].filter(key)) {
    if (wanted.has(key(child))) keyed.set(key(child), child);
    else child.remove();
  }
  let next = node.firstChild;
  const dropUnkeyed = () => {
    while (next && !key(next) && !next.matches?.("[data-message]")) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    let match = keyed.get(key(child));
    if (match) dropUnkeyed();
    else if (next && !key(child) && !key(next) && next.nodeName === child.nodeName) match = next;
    if (match === next) next = next.nextSibling;
    else node.insertBefore(match ?? child, next);
    if (match) patch(match, child);
  }
  dropUnkeyed();
}

// A new ask goes at the end, and one that was decided keeps its place and size.
function patchAsks(node, fresh) {
  const open = new Map([...fresh.children].map((card) => [card.id, card]));
  for (const card of node.children) {
    if (open.has(card.id)) patch(card, open.get(card.id));
    else if (!card.hasAttribute("data-final")) follow(card);
    open.delete(card.id);
  }
  for (const card of [...node.querySelectorAll(".settled")].slice(0, -MAX_SETTLED)) card.remove();
  node.append(...open.values());
}

// A session's page has only its open asks, so one that has left it is fetched until its call has an outcome.
async function follow(card) {
  const mine = (card.followed = (card.followed ?? 0) + 1);
  let answer;
  try {
    answer = await (await fetch(card.dataset.outcome)).json();
  } catch {
    shown = null; // so that the next update tries again
  }
  if (!answer || mine !== card.followed) return;
  guarding(() => {
    card.style.minHeight = `${card.offsetHeight}px`;
    if (answer.card) return patch(card, new DOMParser().parseFromString(answer.card, "text/html").querySelector(".ask"));
    const line = Object.assign(document.createElement("p"), { className: "outcome text", textContent: answer.outcome });
    card.querySelector(".decide")?.replaceWith(line);
    card.classList.add("settled");
    card.dataset.final = "";
  });
}

// Choosing a checkpoint is an update too, so that a half-written message stays.
export async function go(url, replace = false) {
  if (url) history[replace ? "replaceState" : "pushState"](null, "", url);
  shown = null;
  await refresh();
  showSelection();
}

function showSelection() {
  for (const box of main.querySelectorAll("[data-follow]")) {
    const chosen = box.querySelector("[aria-current]");
    if (!chosen) {
      box.scrollTop = box.scrollHeight;
      continue;
    }
    const [inner, outer] = [chosen.getBoundingClientRect(), box.getBoundingClientRect()];
    if (inner.top < outer.top || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - outer.height / 2;
  }
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-stay][href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const opensCard = link.matches(".ask-row, .ask a");
  await go(link.href);
  if (!opensCard) return;
  scrollTo(0, 0);
  main.querySelector("#chosen .ask")?.focus({ preventScroll: true }); // or Tab would go through every other row first
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-stay]")) return;
  event.preventDefault();
  const query = new URLSearchParams(location.search); // so that an open map and the page of asks stay
  for (const name of ["until", "spans"]) query.delete(name);
  for (const [name, value] of new FormData(form)) query.set(name, value);
  if (query.get("at")) query.set("at", Math.min(Math.max(query.get("at"), 1), main.dataset.checkpoint));
  go(`${form.getAttribute("action")}?${query}`);
  form.reset();
});

async function keepUp() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(keepUp, Number(main.dataset.live));
  }
}

showSelection();
pin();
if (main.dataset.live) {
  addEventListener("popstate", () => go());
  setTimeout(keepUp, Number(main.dataset.live));
}
