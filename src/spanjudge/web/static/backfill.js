// A backfill can spend money, so it starts only from an estimate of the very range that is typed.

import { announce, attempt, call } from "./api.js";
import { refresh } from "./live.js";

const form = document.getElementById("backfill");
const said = form.querySelector("[role=status]");
const { estimate, start } = form.elements;

const typedRange = () => Object.fromEntries([...new FormData(form)].filter(([, text]) => text.trim()));
const count = (number, noun) => `${Math.round(number).toLocaleString("en")} ${noun}${Math.round(number) === 1 ? "" : "s"}`;

function show(text) {
  said.textContent = text;
  said.hidden = start.hidden = !text;
}

function describe({ examined, evaluations, tokens, usd, traces, traces_read: read, accuracy }) {
  if (read < traces && !evaluations) return `None of the traces that were read would be judged, but others may be. ${accuracy}`;
  if (!examined) return "Nothing to judge is stored in this range.";
  if (!evaluations) return "Nothing in this range would be judged.";
  const amount = `About ${count(evaluations, "evaluation")}`;
  if (tokens === null) return `${amount}, at no cost. ${accuracy}`;
  const cost = usd === null ? "at a price that is not known" : `for ${usd < 0.01 ? "under $0.01" : `$${usd.toFixed(2)}`}`;
  return `${amount} and ${count(tokens, "token")}, ${cost}. ${accuracy} The backfill keeps within the budget, and reuses verdicts that still hold.`;
}

form.addEventListener("input", () => show(""));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, async () => {
    const range = typedRange();
    if (event.submitter === start) {
      await call("POST", form.dataset.backfills, range);
      estimate.focus();
      show("");
      announce("Backfill started");
      await refresh();
    } else {
      const reply = await call("POST", `${form.dataset.backfills}/estimate`, range);
      if (JSON.stringify(range) === JSON.stringify(typedRange())) show(describe(reply));
    }
  });
});
