// Keeps parts of a page current. An element with an id and `data-live` is brought up to date from
// the page's own address by `refresh()`, and every N seconds if it has `data-live="N"`.
// Nodes are changed in place, so focus, selection, typing and open <details> all stay.
// What has `data-keep` belongs to a script, and is left alone.

import { LOGIN_ENDED, announce, request } from "./api.js";

const LOCAL_ATTRIBUTES = new Set(["open", "aria-busy", "aria-disabled"]);
const CLOCK = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const thisYear = new Intl.DateTimeFormat(undefined, CLOCK);
const otherYear = new Intl.DateTimeFormat(undefined, { ...CLOCK, year: "numeric" });

export function localiseTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const at = new Date(time.dateTime);
    const format = at.getFullYear() === new Date().getFullYear() ? thisYear : otherYear;
    time.textContent = format.format(at);
  }
}

let latest = 0;

/** Afterwards, `document` gets the event `refreshed`. Throws an Error with the cause. */
export async function refresh(url = location.href) {
  const turn = ++latest;
  const response = await request(url, { headers: { Accept: "text/html" } });
  if (response.redirected && new URL(response.url).pathname === "/login") throw new Error(LOGIN_ENDED);
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!response.ok) {
    const isJson = response.headers.get("Content-Type") === "application/json";
    const cause = isJson ? JSON.parse(text).detail : page.getElementById("cause")?.textContent;
    throw new Error(cause ?? `${response.status} ${response.statusText}`);
  }
  if (turn !== latest) return;
  localiseTimes(page);
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  document.dispatchEvent(new Event("refreshed"));
}

export async function keepRefreshing() {
  const periods = [...document.querySelectorAll("[data-live]")].map((part) => +part.dataset.live);
  const seconds = Math.min(...periods.filter(Boolean));
  await new Promise((resolve) => setTimeout(resolve, 1000 * (isFinite(seconds) ? seconds : 1)));
  if (isFinite(seconds) && !document.hidden) {
    await refresh().catch((error) => announce(`Not updating: ${error.message}`));
  }
  keepRefreshing();
}

const isKept = (node) => node.dataset?.keep !== undefined;
// Not `node.id`, which on a form may be one of its fields.
const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

/** Makes `node` look like `fresh`. Give ids to children that come and go, such as rows. */
export function morph(node, fresh) {
  if (isKept(node) || node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (LOCAL_ATTRIBUTES.has(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const spare = Map.groupBy(node.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const gone of [...spare.values()].flat()) if (!isKept(gone)) gone.remove();
  // Moving an element would take the focus from it, so the others move around that one.
  let next = node.firstChild;
  for (const [old, child] of pairs) {
    if (old === next || old?.contains(document.activeElement)) next = old.nextSibling;
    else node.insertBefore(old ?? child, next);
    if (old) morph(old, child);
  }
}
