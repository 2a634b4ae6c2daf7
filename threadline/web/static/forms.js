// Forms that act are sent in the background, so that a refusal loses nothing that was typed.

import "./filters.js";
import { disarm, go, guarding, isSettling, refresh } from "./live.js";

const PROBE_EVERY = 2000; // ms
const who = document.getElementById("who"); // a visitor who has signed in has neither
const roles = document.getElementById("roles");
const openers = new WeakMap();
const sending = new WeakSet();
const unstored = new Map(); // with storage turned off, what is remembered lasts for one page

function recall(name) {
  try {
    return localStorage.getItem(`threadline.${name}`) ?? "";
  } catch {
    return unstored.get(name) ?? "";
  }
}

function remember(name, value) {
  try {
    localStorage.setItem(`threadline.${name}`, value);
  } catch {
    unstored.set(name, value);
  }
}

for (const field of [who, roles].filter(Boolean)) {
  field.value = recall(field.id);
  field.addEventListener("input", () => remember(field.id, field.value));
}

function tell(outlet, message, tone) {
  const notice = Object.assign(document.createElement("p"), { className: `notice text full ${tone}` });
  notice.setAttribute("role", tone === "plain" ? "status" : "alert");
  notice.dataset.message = "";
  notice.textContent = message;
  guarding(() => {
    outlet.querySelector("[data-message]")?.remove();
    if (message) outlet.append(notice);
  });
  return notice;
}

// The notice of an outage goes with the outage. What is still true of the action stays.
async function outlast(notice, outlet, form, id, sent) {
  const probe = new URL(`../reachable?${new URLSearchParams({ id })}`, new URL(form.getAttribute("action"), location));
  while (notice.isConnected) {
    await new Promise((resolve) => setTimeout(resolve, PROBE_EVERY));
    const answer = await fetch(probe).then((response) => response.json()).catch(() => ({}));
    if (!answer.reachable || !notice.isConnected) continue;
    if (isLive()) await refresh();
    const left = sent === false ? "Nothing was sent, so try again." : "If yours arrived, the session shows it.";
    tell(outlet, sent ? "" : `The connection is back. ${left}`, "plain");
  }
}

const isLive = () => document.getElementById("main").dataset.live;

function isUntouched(field) {
  if (field.type === "checkbox") return !field.checked;
  if ("was" in field.dataset) return field.value === field.dataset.was;
  return "ifChanged" in field.dataset && field.value === field.defaultValue;
}

function fieldsOf(form) {
  const fields = [...form.querySelectorAll("[data-name]")].filter((field) => !isUntouched(field));
  const own = Object.fromEntries(fields.map((field) => [field.dataset.name, field.value]));
  return { ...own, by: who?.value ?? "", roles: roles?.value ?? "" };
}

const isOneOfSeveral = (form, fields) =>
  form.closest("[data-several]") && !form.matches("[action$=reject]") && fields.value !== "false";

// Someone who approves as "dana" and then as "Dana Lee" would count twice, so a change of name takes a second press.
function holdsBack(form, outlet, name) {
  const last = recall("approver");
  const same = last.localeCompare(name, undefined, { sensitivity: "base" }) === 0;
  if (!last || !name || same || form.dataset.confirmed === name) return false;
  form.dataset.confirmed = name;
  const message = `This browser last approved as ${last}, and one person must not count twice.`;
  tell(outlet, `Nothing was sent. ${message} Press again to approve as ${name}.`, "bad");
  disarm(form.querySelector("button"));
  return true;
}

async function post(form, fields) {
  let response;
  try {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
    response = await fetch(form.getAttribute("action"), options);
    return { ok: response.ok, ...(await response.json()) };
  } catch {
    if (response?.status < 500) return { message: `Nothing was sent: it was refused (${response.status}). Load the page again.` };
    const cause = response ? `failed (${response.status})` : "doesn't answer";
    return { message: `The page's server ${cause}, so it may or may not have been sent.`, outage: true };
  }
}

async function send(form) {
  const card = form.closest(".ask");
  const outlet = (card ?? form).querySelector("[data-outlet]") ?? form.closest("[data-outlet]");
  if (sending.has(outlet)) return;
  const fields = fieldsOf(form);
  const approver = isOneOfSeveral(form, fields) ? fields.by.trim() : "";
  if (holdsBack(form, outlet, approver)) return;
  sending.add(outlet);
  form.setAttribute("aria-busy", "true");
  const answer = await post(form, fields);
  if (answer.ok && approver) remember("approver", approver);
  if (answer.go) return location.assign(answer.go);
  for (const [name, value] of Object.entries(answer.fields ?? {})) {
    form.querySelector(`[data-name="${name}"]`).value = value;
    disarm(form.querySelector("button")); // a double click must not acknowledge a warning
  }
  const went = answer.ok || answer.sent;
  const tone = answer.ok ? "warn kept" : answer.lasting ? "bad lasting" : "bad";
  const notice = tell(outlet, answer.ok && card ? "" : answer.message, tone); // a card shows what is pending itself
  if (answer.outage) outlast(notice, outlet, form, fields.id, answer.sent);
  const draft = form.querySelector("[data-name=text]");
  if (went && draft?.value.startsWith(fields.text)) draft.value = draft.value.slice(fields.text.length);
  if (went && form.matches("#cancel")) toggle(form, false);
  if (went && draft) await toLatest();
  else if (isLive()) await refresh();
  form.removeAttribute("aria-busy");
  sending.delete(outlet);
}

// What was sent is at the end of the conversation, whichever part of it was in view.
async function toLatest() {
  const url = new URL(location);
  for (const name of ["at", "until", "spans"]) url.searchParams.delete(name);
  await go(url.href === location.href ? null : url);
}

// While a form is open the plain Approve is hidden, since it would approve what the form is changing.
function toggle(panel, open) {
  panel.hidden = !open;
  const choices = panel.parentElement?.querySelector("[data-choices]");
  if (choices) choices.hidden = open;
  if (!open) return openers.get(panel)?.focus();
  if (!panel.matches("[data-panel]")) return panel.querySelector("textarea, select, input:not([type=hidden])")?.focus();
  panel.querySelectorAll("button:not([type=button])").forEach(disarm); // a double click must not run a call again
  panel.focus();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-act]")) return;
  event.preventDefault();
  const button = form.querySelector("button");
  if (button && !isSettling(button)) send(form);
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-opens], [data-closes]");
  if (!button) return;
  const opens = button.dataset.opens;
  const panel = opens ? document.getElementById(opens) : (button.closest("[data-panel]") ?? button.form);
  if (opens) openers.set(panel, button);
  toggle(panel, Boolean(opens));
});

// Changes that are folded away would otherwise be sent unseen.
document.addEventListener("toggle", ({ target }) => {
  if (target.matches("[data-resets]:not([open])")) target.closest("form").reset();
}, true);

document.addEventListener("keydown", (event) => {
  const form = event.target.form;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && form) return form.requestSubmit();
  if (event.key === "Escape") return (event.target.closest("[data-panel]") ?? form)?.querySelector("[data-closes]")?.click();
  if (event.target.matches("input, textarea, select") || event.ctrlKey || event.metaKey) return;
  const target = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) => element.getAttribute("aria-keyshortcuts") === event.key,
  );
  if (!target) return;
  event.preventDefault();
  if (target.matches("a")) target.click();
  else target.focus();
});

// The browser can bring a page back just as it was left, in the middle of sending.
addEventListener("pageshow", (event) => {
  if (event.persisted && document.querySelector("[aria-busy]")) location.reload();
});
