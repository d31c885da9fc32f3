// The cursor, zooming and click-through of the charts, which the server draws.
// The range, the split and the slice live in the address, so a refresh of the page's parts keeps them.

import { announce, call } from "./api.js";
import { refresh } from "./live.js";

const LEAST_DRAG = 6;
const LEAST_RANGE = 120;
const MOST_MARKS = 4;
const local = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
const day = local({ month: "short", day: "numeric" });
const clock = local({ hour: "2-digit", minute: "2-digit" });
const dayAndClock = local({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const iso = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");

/** The chart, the start of the step, the line within it, and where a drag began. */
let cursor = null;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const chartOf = (plot) => JSON.parse(plot.dataset.chart);
// Steps are not all as long, since a day on which the clocks change is not.
const stepAt = ({ edges }, at) => edges.slice(0, -1).findLast((each) => each <= at) ?? edges[0];
const endOf = ({ edges }, start) => edges.find((each) => each > start) ?? edges.at(-1);
const startsOf = (chart) => Object.keys(chart.steps).map(Number).sort((a, b) => a - b);

async function show(address, { remember = true } = {}) {
  if (remember) history.pushState(null, "", address);
  const charts = document.getElementById("charts");
  charts.ariaBusy = "true"; // A large slice takes seconds.
  await refresh().catch((error) => announce(error.message));
  charts.ariaBusy = null;
}

function zoom(since, until) {
  const address = new URL(location.href);
  const spare = Math.max(LEAST_RANGE - (until - since), 0);
  address.searchParams.delete("last");
  address.searchParams.set("since", iso(Math.max(Math.round(since - spare), 0)));
  address.searchParams.set("until", iso(Math.round(until)));
  return show(address);
}

function openCases({ plot, start, line }) {
  const chart = chartOf(plot);
  const chosen = chart.steps[start]?.[line];
  if (!chosen) return;
  const address = new URL(chart.links?.[chosen.filter] ?? chart.cases, location.href);
  address.searchParams.set("since", iso(start));
  address.searchParams.set("until", iso(endOf(chart, start)));
  if (chosen.filter) {
    address.searchParams.set("split", chart.split);
    address.searchParams.set("value", chosen.filter);
  }
  location.assign(address);
}

function describe(chart, start, line) {
  const end = endOf(chart, start);
  const lines = (chart.steps[start] ?? []).map(({ name, colour, value, detail, shares }, index) => {
    const said = [...(name ? [make("i", colour), `${name} `] : []), make("strong", "", value), " "];
    return make("p", index === line ? "" : "other", ...said, make("span", "", detail), make("span", "", shares));
  });
  const marks = chart.marks.filter(([at]) => at >= start && at < end);
  return [
    make("p", "", dayAndClock.formatRange(start * 1000, end * 1000)),
    ...(lines.length ? lines : [make("p", "", chart.links ? "No traces" : "No scores")]),
    ...marks.slice(0, MOST_MARKS).map(([, text]) => make("p", "", text)),
    ...(marks.length > MOST_MARKS ? [make("p", "", `And ${marks.length - MOST_MARKS} more changes`)] : []),
  ];
}

function draw() {
  for (const old of document.querySelectorAll(".overlay")) {
    if (old.parentNode !== cursor?.plot) old.remove();
  }
  if (!cursor?.plot.isConnected) return;
  const { plot, drag, line, isSpoken } = cursor;
  const chart = chartOf(plot);
  const percent = (seconds) => (100 * (seconds - chart.since)) / (chart.until - chart.since);
  const start = (cursor.start = stepAt(chart, cursor.start));
  const left = percent(Math.min(start, drag?.start ?? start));
  const right = percent(endOf(chart, Math.max(start, drag?.start ?? start)));

  if (!plot.querySelector(".overlay")) {
    const parts = [make("div", "cursor"), Object.assign(make("div", "tip"), { role: "status" })];
    plot.appendChild(make("div", "overlay", ...parts)).dataset.keep = "";
  }
  const [band, tip] = plot.querySelector(".overlay").children;
  Object.assign(band.style, { left: `${left}%`, width: `${right - left}%` });
  tip.hidden = Boolean(drag?.hasMoved);
  tip.ariaLive = isSpoken ? "polite" : "off";
  tip.style.left = left < 50 ? `calc(${right}% + 8px)` : "";
  tip.style.right = left < 50 ? "" : `calc(${100 - left}% + 8px)`;
  tip.replaceChildren(...describe(chart, start, line));
  cursor.isSpoken = false; // A key press is read out, and a live update is not.
}

function pointAt(plot, { clientX, clientY }) {
  const chart = chartOf(plot);
  const box = plot.querySelector(".canvas").getBoundingClientRect();
  const at = chart.since + ((clientX - box.left) / box.width) * (chart.until - chart.since);
  const start = stepAt(chart, at);
  const y = (100 * (clientY - box.top)) / box.height;
  const distances = (chart.steps[start] ?? []).map((line) => Math.abs(line.y - y));
  return { plot, start, line: distances.indexOf(Math.min(...distances)) };
}

document.addEventListener("pointermove", (event) => {
  const plot = event.target.closest?.(".plot");
  const drag = cursor?.drag;
  if (drag && Math.abs(event.clientX - drag.x) > LEAST_DRAG) drag.hasMoved = true;
  if (plot) cursor = { ...pointAt(plot, event), drag };
  else if (cursor && !cursor.plot.matches(":focus-visible")) cursor = null;
  else return;
  draw();
});

document.addEventListener("pointerdown", (event) => {
  const plot = event.target.closest(".plot");
  if (!plot || event.button) return;
  const point = pointAt(plot, event);
  // A finger cannot hover, so its first tap only shows the figure.
  const opens = event.pointerType !== "touch" || (cursor?.plot === plot && cursor.start === point.start);
  cursor = { ...point, drag: { x: event.clientX, start: point.start, opens } };
  plot.setPointerCapture(event.pointerId);
  draw();
});

document.addEventListener("pointerup", () => {
  if (!cursor?.drag) return;
  const { plot, start, drag } = cursor;
  cursor.drag = null;
  if (drag.hasMoved) zoom(Math.min(start, drag.start), endOf(chartOf(plot), Math.max(start, drag.start)));
  else if (drag.opens) openCases(cursor);
  draw();
});

document.addEventListener("pointercancel", () => {
  cursor = null;
  draw();
});

const atLatest = (plot) => ({ plot, start: startsOf(chartOf(plot)).at(-1), line: 0, isSpoken: true });

document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".plot:focus-visible")) cursor = atLatest(target);
  else if (!target.matches(".plot")) cursor = null;
  draw();
});

document.addEventListener("keydown", (event) => {
  const plot = event.target;
  if (!plot.matches(".plot") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (cursor?.plot !== plot) cursor = atLatest(plot);
  const chart = chartOf(plot);
  const { start, line } = cursor;
  const starts = startsOf(chart);
  const length = chart.until - chart.since;
  const turn = (by) => (cursor.line = Math.max(Math.min(line + by, (chart.steps[start]?.length ?? 1) - 1), 0));
  const move = (to = start) => {
    const same = chart.steps[to]?.findIndex(({ name }) => name === chart.steps[start]?.[line]?.name);
    Object.assign(cursor, { start: to, line: Math.max(same ?? 0, 0) });
  };
  const zoomIn = () => {
    const since = Math.min(Math.max(start - length / 6, chart.since), chart.until - length / 3);
    zoom(since, since + length / 3);
  };
  const act = {
    ArrowLeft: () => move(starts.findLast((each) => each < start)),
    ArrowRight: () => move(starts.find((each) => each > start)),
    Home: () => move(starts[0]),
    End: () => move(starts.at(-1)),
    ArrowUp: () => turn(-1),
    ArrowDown: () => turn(1),
    Enter: () => openCases(cursor),
    "+": zoomIn,
    "=": zoomIn,
    "-": () => zoom(chart.since - length, chart.until + length),
    Escape: () => (cursor = null),
  }[event.key];
  if (!act) return;
  event.preventDefault();
  cursor.isSpoken = true;
  act();
  draw();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.href);
});

function close(picker) {
  picker.open = false;
  picker.querySelector("summary").focus();
}

const picker = document.querySelector(".picker");
const fields = document.getElementById("range").elements;

picker.addEventListener("toggle", () => {
  for (const name of ["since", "until"]) {
    const at = new Date(document.getElementById("charts").dataset[name] * 1000);
    fields[name].value = new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  }
});

picker.addEventListener("submit", (event) => {
  event.preventDefault();
  const times = [fields.since, fields.until].map((field) => new Date(field.value) / 1000);
  close(picker);
  zoom(Math.min(...times), Math.max(...times));
});

const slicer = document.getElementById("slicer");
const condition = document.getElementById("condition").elements;

/** Offers the chosen dimension's commonest values. Any other can be typed. */
async function suggestValues() {
  const [list, dimension] = [condition.value.list, condition.dimension.value];
  list.replaceChildren();
  if (!slicer.open || !slicer.dataset.estimate) return;
  const { split } = await call("GET", `${slicer.dataset.estimate}&split=${encodeURIComponent(dimension)}`);
  const values = Object.keys(split).filter((value) => value !== "(other)");
  if (dimension === condition.dimension.value) list.replaceChildren(...values.map((value) => new Option(value)));
}

for (const type of ["toggle", "change"]) {
  slicer.addEventListener(type, ({ target }) => {
    if (target !== condition.value) suggestValues().catch((error) => announce(error.message));
  });
}

slicer.addEventListener("submit", (event) => {
  event.preventDefault();
  const address = new URL(location.href);
  const added = `${condition.dimension.value.replaceAll(":", "%3A")}:${condition.value.value.trim()}`;
  if (!address.searchParams.has("where", added)) address.searchParams.append("where", added);
  condition.value.value = "";
  close(slicer);
  show(address);
});

function update() {
  for (const tick of document.querySelectorAll(".axis text")) {
    const at = (tick.dataset.day ?? tick.dataset.clock) * 1000;
    const time = clock.format(at);
    tick.textContent = tick.dataset.day || time === "00:00" ? day.format(at) : time;
  }
  draw();
}

addEventListener("popstate", () => show(location.href, { remember: false }));
document.addEventListener("refreshed", update);
update();
