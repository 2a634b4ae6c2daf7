// A list follows its search box as one types, and its program picker at once.

import { go } from "./live.js";

const PAUSE = 250; // ms of no typing
let timer;

function address(form, withNewLabel) {
  const fields = [...form.elements].filter((field) => field.name && field.value.trim());
  const used = fields.filter((field) => withNewLabel || field.name !== "label" || field.type === "hidden");
  const query = new URLSearchParams(used.map((field) => [field.name, field.value]));
  // The card follows the list, unless one of its forms is open.
  if (document.querySelector("#chosen [data-choices][hidden]")) {
    for (const [name, value] of new URLSearchParams(location.search)) if (["id", "ask"].includes(name)) query.set(name, value);
  }
  return `${form.getAttribute("action")}?${query}`;
}

document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-filters]") || target.name === "label") return;
  clearTimeout(timer);
  timer = setTimeout(() => go(address(target.form, false), true), target.name === "search" ? PAUSE : 0);
});

// A new label is a new load, since live updates leave a form's hidden fields as they are.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-filters]")) return;
  event.preventDefault();
  clearTimeout(timer);
  if (address(form, true) === address(form, false)) go(address(form, false), true);
  else location.assign(address(form, true));
});

addEventListener("popstate", () => {
  const [form, query] = [document.querySelector("[data-filters]"), new URLSearchParams(location.search)];
  for (const name of form ? ["search", "program"] : []) form.elements[name].value = query.get(name) ?? "";
});
