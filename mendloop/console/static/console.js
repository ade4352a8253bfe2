// Keeps pages current. All the markup comes from the server, and every page works without this.
"use strict";

const ROWS_KEPT = 500;

function every(milliseconds, work) {
  const offline = document.getElementById("offline");
  setTimeout(async function tick() {
    try {
      if (!document.hidden) await work();
    } catch {
      offline.hidden = false;
    }
    setTimeout(tick, milliseconds);
  }, milliseconds);
}

async function fetched(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(15000) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(response.statusText);
  document.getElementById("offline").hidden = true;
  return response;
}

const rows = document.querySelector("[data-after]");
if (rows) {
  every(1000, async () => {
    if (document.getElementById("hold").checked) return;
    const query = new URLSearchParams(location.search);
    query.set("after", rows.dataset.after);
    const response = await fetched(`/journal/rows?${query}`);
    rows.insertAdjacentHTML("afterbegin", await response.text());
    rows.dataset.after = response.headers.get("X-Last-Entry");
    if (rows.rows.length) document.querySelector(".empty")?.remove();
    if (rows.rows.length > ROWS_KEPT) {
      while (rows.rows.length > ROWS_KEPT) rows.deleteRow(-1);
      // "Older" would now skip the rows that were dropped.
      const older = document.querySelector("a[rel=next]");
      query.delete("after");
      query.set("before", [...rows.querySelectorAll("time")].at(-1).title);
      if (older) older.search = query;
    }
  });
}

if (document.querySelector("main[data-refresh]")) {
  // A form that is being filled in, or text that is being copied, must stay where it is.
  const inUse = () => document.querySelector("details[open]") || !getSelection().isCollapsed;
  every(3000, async () => {
    if (inUse()) return;
    const text = await (await fetched(location.href)).text();
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    if (!inUse()) document.querySelector("main").replaceWith(fresh);
  });
}
