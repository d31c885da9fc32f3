// Shows drawn verdicts one at a time. Enter confirms, a digit chooses a label or starts a
// number, and the arrows move.

import { attempt, call } from "./api.js";

const root = document.getElementById("review");
const part = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const readable = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const inUrl = (text) => encodeURIComponent(text.replaceAll("~", "~7E").replaceAll("/", "~2F"));

// One for each browser, so that a label never replaces one that someone else gave.
const reviewer = (localStorage.reviewer ??= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16));
const drawn = [];
const numberField = part("number")?.elements.score;
const isLabelled = (verdict) => verdict.given !== undefined;
let [place, choices, labelled] = [0, [], 0];

/** Skipped verdicts have no label, so the server may draw them again. Those repeats are dropped. */
async function drawMore() {
  const skipped = drawn.filter((each) => !isLabelled(each)).length;
  const sample = await call("GET", `${root.dataset.attachment}/review?limit=${Math.min(skipped + 10, 100)}`);
  ({ choices, labelled } = sample);
  drawn.push(...sample.data.filter((each) => !drawn.some((seen) => seen.run_id === each.run_id)));
}

const IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const areImages = (value) => Array.isArray(value) && value.length && value.every((each) => typeof each === "string" && IMAGE.test(each));

function gallery(urls) {
  const box = element("div", { className: "images" });
  box.append(...urls.map((src, index) => element("img", { src, alt: `Image ${index + 1}`, tabIndex: 0 })));
  return box;
}

function parameter([name, value]) {
  const box = element("div", { className: "stack tight" });
  box.append(
    element("h3", { className: "eyebrow", textContent: name }),
    name === "images" && areImages(value) ? gallery(value) : element("div", { className: "prose", textContent: readable(value) }),
  );
  return box;
}

function choice(label, index, verdict) {
  const button = element("button", { ariaPressed: String(label === verdict.given) });
  if (index < 9) button.append(element("kbd", { textContent: index + 1 }));
  button.append(label);
  button.addEventListener("click", () => give(label));
  return button;
}

async function showAt(index) {
  if (index >= drawn.length) await drawMore();
  place = Math.max(0, Math.min(index, drawn.length));
  const verdict = drawn[place];
  part("drawn").hidden = !verdict;
  part("none-left").hidden = Boolean(verdict);
  root.focus({ preventScroll: true }); // Or Enter would press the last button again.
  if (!verdict) return;
  const { trace_id: trace, span_id: span, session_id: session } = verdict;
  const source = trace ? `traces/${trace}${span ? `?span=${span}` : ""}` : `sessions/${inUrl(session)}`;
  part("source").href = `${root.dataset.project}/${source}`;
  part("parameters").replaceChildren(...Object.entries(verdict.parameters).map(parameter));
  part("choices").replaceChildren(...choices.map((label, at) => choice(label, at, verdict)));
  part("version").textContent = verdict.prompt_version;
  part("judge-label").textContent = verdict.label ?? verdict.score;
  part("confirm").hidden = !numberField && !choices.includes(verdict.label); // It has been removed since.
  part("reason").value = verdict.reason ?? "";
  if (numberField) numberField.value = verdict.given ?? "";
  part("explanation").textContent = verdict.explanation;
  part("progress").textContent = `${labelled.toLocaleString()} labelled so far`;
  scrollTo(0, 0);
}

const move = (step) => attempt(root, () => showAt(place + step));

function give(answer) {
  const verdict = drawn[place];
  if (!verdict || !(numberField || choices.includes(answer))) return;
  attempt(root, async () => {
    scrollTo(0, 0); // A refusal is shown at the top.
    const [explanation, expects] = [part("reason").value.trim(), verdict.etag ?? "nothing"];
    const body = { run_id: verdict.run_id, [numberField ? "score" : "label"]: answer, explanation, reviewer };
    const saved = await call("POST", `${root.dataset.attachment}/labels`, body, { expects }).catch((error) => {
      if (error.status !== 412) throw error;
      verdict.etag = ""; // The reviewer has now been told what it would replace.
      throw new Error(`${error.message}. Choose again to replace it, or skip.`);
    });
    verdict.etag = saved.etag;
    if (!isLabelled(verdict)) labelled += 1;
    Object.assign(verdict, { given: answer, reason: explanation });
    await showAt(place + 1);
  });
}

// Enter presses the button, so that a second Enter is dropped as a second click is.
const KEYS = { Enter: () => part("confirm").click(), ArrowLeft: () => move(-1), ArrowRight: () => move(1) };

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  // A key that is held down would label verdicts that nobody has read.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Enter" && target === part("reason")) return root.focus(); // The keys then work again.
  if (target.closest(key === "Enter" ? "input, a, button" : "input")) return;
  if (numberField && /^[\d.-]$/.test(key)) {
    numberField.value = ""; // The key starts a new number there.
    return numberField.focus();
  }
  const action = /^[1-9]$/.test(key) ? () => give(choices[key - 1]) : KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
});
part("confirm").addEventListener("click", () => give(drawn[place]?.label ?? drawn[place]?.score));
part("number")?.addEventListener("submit", (event) => {
  event.preventDefault();
  give(numberField.valueAsNumber);
});
part("back").addEventListener("click", KEYS.ArrowLeft);
part("skip").addEventListener("click", KEYS.ArrowRight);
move(0);
