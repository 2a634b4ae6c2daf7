// Live updates: fetch this page again and patch what differs. Forms are never touched, and asks never move.

const main = document.getElementById("main");
const offline = document.getElementById("offline");
const SETTLING = 1000; // ms for which a button that has just appeared or moved ignores presses
const GUARDED = "#asks form button, #resume button";
const MAX_SETTLED = 40; // cards, since a map's thousands of asks may be decided while the page is open
const settling = new WeakMap();

let latest = 0;
let shown = null;

/** Whether a button arrived under the pointer too recently for a press to have been meant for it. */
export const isSettling = (button) => settling.has(button);

export async function refresh() {
  const mine = ++latest;
  let response, text;
  try {
    response = await fetch(location.href);
    text = await response.text();
  } catch {
    return say("The page's server doesn't answer. Trying again…");
  }
  if (mine !== latest) return;
  if (response.ok && text === shown) return say("");
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.status === 401) return say("The token has changed. Load the page again to give the new one.");
  if (!response.ok) return say(page.getElementById("problem")?.textContent ?? `Updates fail (${response.status}).`);
  say("");
  shown = text;
  update(page);
}

function say(message) {
  if (offline.textContent !== message) offline.textContent = message;
  offline.hidden = !message;
}

function update(page) {
  const following = [...main.querySelectorAll("[data-follow]")].filter(isAtEnd);
  const known = new Set(main.querySelectorAll("[data-follow]"));
  guarding(() => {
    if (main.dataset.checkpoint !== page.getElementById("main").dataset.checkpoint) {
      for (const waiting of main.querySelectorAll(".warn[data-message]")) waiting.remove(); // a worker is back
    }
    document.title = page.title;
    patch(document.getElementById("sections"), page.getElementById("sections"));
    patch(main, page.getElementById("main"));
  });
  for (const box of main.querySelectorAll("[data-follow]")) {
    if (following.includes(box) || !known.has(box)) box.scrollTop = box.scrollHeight;
  }
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;

/** Make a change to the page, and disarm for a moment each deciding button that it adds or moves. */
export function guarding(change) {
  const before = new Map([...main.querySelectorAll(GUARDED)].map((button) => [button, button.getBoundingClientRect()]));
  change();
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
  if (node.matches("form, [data-keep]")) return;
  const theirs = (name) => name === "open" || name === "aria-expanded"; // what the person has toggled
  for (const { name } of [...node.attributes]) {
    if (!fresh.hasAttribute(name) && !theirs(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value && !theirs(name)) node.setAttribute(name, value);
  }
  (node.id === "asks" ? patchAsks : patchChildren)(node, fresh);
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
    else if (!card.classList.contains("settled")) settle(card);
    open.delete(card.id);
  }
  for (const card of [...node.querySelectorAll(".settled")].slice(0, -MAX_SETTLED)) card.remove();
  node.append(...open.values());
  pointOnwards();
}

// An approval can be held back and asked again, and whoever gave it must not take it for done.
function pointOnwards() {
  const open = [...main.querySelectorAll(".ask:not(.settled)")];
  for (const line of main.querySelectorAll(".settled .outcome")) {
    const next = open.find((card) => card.dataset.session === line.closest(".ask").dataset.session);
    const link = line.querySelector("a");
    if (link?.hash === `#${next?.id}`) continue;
    link?.remove();
    const textContent = "This session has an open ask";
    if (next) line.append(Object.assign(document.createElement("a"), { href: `#${next.id}`, textContent }));
  }
}

async function settle(card) {
  let outcome;
  try {
    ({ outcome } = await (await fetch(card.dataset.outcome)).json());
  } catch {
    shown = null; // so that the next update tries again
  }
  if (!outcome || card.classList.contains("settled")) return;
  guarding(() => {
    const area = card.querySelector(".decide");
    area.style.minHeight = `${area.offsetHeight}px`;
    const hadFocus = area.contains(document.activeElement);
    area.querySelector("[data-message]")?.remove();
    for (const part of area.querySelectorAll(".buttons")) part.remove();
    for (const field of area.querySelectorAll("textarea")) field.readOnly = true;
    const line = Object.assign(document.createElement("p"), { className: "outcome text", tabIndex: -1 });
    line.setAttribute("role", "status");
    line.textContent = outcome;
    area.append(line);
    card.classList.add("settled");
    pointOnwards();
    if (hadFocus) line.focus({ preventScroll: true });
  });
}

// Choosing a checkpoint is an update too, so that a half-written message stays.
async function go(url) {
  if (url) history.pushState(null, "", url);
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

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-stay][href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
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
if (main.dataset.live) {
  addEventListener("popstate", () => go());
  setTimeout(keepUp, Number(main.dataset.live));
}
