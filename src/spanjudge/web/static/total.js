// Adds up a search's total. One request counts a bounded stretch, and a long count must be asked for.

import { attempt, call } from "./api.js";

const UNASKED_REQUESTS = 3;
const started = new WeakSet();

function count(place) {
  const heading = place.querySelector("h2");
  const button = place.querySelector("button");
  const url = new URL(place.dataset.count, location.href);
  let [total, undecided, cursor] = [0, 0, ""];

  async function advance(requests) {
    while (cursor !== null && requests-- > 0) {
      url.searchParams.set("cursor", cursor);
      const reply = await call("GET", url);
      [total, undecided, cursor] = [total + reply.total, undecided + reply.undecided, reply.next_cursor];
      const found = `${total.toLocaleString("en")} ${place.dataset.noun}${total === 1 ? "" : "s"}`;
      const unknown = undecided ? `, and ${undecided.toLocaleString("en")} that the filter could not be tried on` : "";
      heading.textContent = (cursor === null ? found : `${found} so far`) + unknown;
    }
  }

  async function run(requests) {
    await attempt(place, () => advance(requests));
    button.hidden = cursor === null;
  }

  button.addEventListener("click", () => run(Infinity));
  run(UNASKED_REQUESTS);
}

function start() {
  const place = document.getElementById("counting");
  if (!place || started.has(place)) return;
  started.add(place);
  count(place);
}

start();
document.addEventListener("refreshed", start);
