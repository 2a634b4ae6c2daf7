// Runs a fork of a graph that had finished, through the API.

import { refresh } from "./live.js";

async function start(form) {
  const by = document.getElementById("who")?.value.trim() || form.dataset.by;
  if (!by) return "Put your name in the field at the top of the page first. The journal records who acted.";
  const body = JSON.stringify({ by, message_id: form.dataset.start });
  try {
    const response = await fetch(form.action, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (!response.ok) return (await response.json()).message;
    return response.headers.get("Threadline-Pending") === "worker" ? "It was sent, and runs once a worker is up." : "";
  } catch {
    return "The page's server doesn't answer. Press again: the graph runs only once.";
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-start]")) return;
  event.preventDefault();
  form.setAttribute("aria-busy", "true");
  form.querySelector("[role=alert]").textContent = await start(form);
  form.removeAttribute("aria-busy");
  await refresh();
});
