// Forms that act are sent in the background, so that a refusal loses nothing that was typed.

import { disarm, guarding, isSettling, refresh } from "./live.js";

const who = document.getElementById("who");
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

for (const field of [who, roles]) {
  field.value = recall(field.id);
  field.addEventListener("input", () => remember(field.id, field.value));
}

function tell(outlet, message, tone) {
  guarding(() => {
    outlet.querySelector("[data-message]")?.remove();
    if (!message) return;
    const notice = Object.assign(document.createElement("p"), { className: `notice text full ${tone}` });
    notice.setAttribute("role", "alert");
    notice.dataset.message = "";
    notice.textContent = message;
    outlet.append(notice);
  });
}

function fieldsOf(form) {
  const fields = [...form.querySelectorAll("[data-name]")].filter(
    (field) => !("ifChanged" in field.dataset) || field.value !== field.defaultValue,
  );
  const own = Object.fromEntries(fields.map((field) => [field.dataset.name, field.value]));
  return { ...own, by: who.value, roles: roles.value };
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
    const cause = response ? `failed (${response.status})` : "doesn't answer";
    return { ok: false, message: `The page's server ${cause}. Check the session before you try again.` };
  }
}

async function send(form) {
  const outlet = form.closest("[data-outlet]") ?? form.querySelector("[data-outlet]");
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
  if (!form.closest(".settled") || !answer.ok) tell(outlet, answer.message, answer.ok ? "warn" : "bad");
  const draft = form.querySelector("[data-name=text]");
  if (answer.ok && draft?.value.startsWith(fields.text)) draft.value = draft.value.slice(fields.text.length);
  if (answer.ok && draft) document.querySelector("#step-last[href]")?.click();
  if (answer.ok && form.matches("#cancel")) toggle(form, false);
  if (document.getElementById("main").dataset.live) await refresh();
  form.removeAttribute("aria-busy");
  sending.delete(outlet);
}

// While a form is open the plain Approve is hidden, since it would approve what the form is changing.
function toggle(form, open) {
  form.hidden = !open;
  const choices = form.parentElement.querySelector("[data-choices]");
  if (choices) choices.hidden = open;
  (open ? form.querySelector("textarea, input:not([type=hidden])") : openers.get(form))?.focus();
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
  const form = button.form ?? document.getElementById(button.dataset.opens);
  if (!button.form) openers.set(form, button);
  toggle(form, !button.form);
});

document.addEventListener("keydown", (event) => {
  const form = event.target.form;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && form) return form.requestSubmit();
  if (event.key === "Escape") return form?.querySelector("[data-closes]")?.click();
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
