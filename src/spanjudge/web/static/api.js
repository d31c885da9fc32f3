// Calls the JSON API, and shows what it refuses beside the control that asked.

/** As JSON.parse, but a number that JavaScript would change, such as 1.0, is sent on as written. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

/** As `fetch`, with a failure to connect in plain words. */
export function request(url, options) {
  return fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("spanjudge does not answer");
  });
}

export const LOGIN_ENDED = "Your login has ended. Log in again in another tab, and this page will go on working";

/**
 * Gives the reply's JSON, or throws an Error in the API's own words. `body` is JSON, or a File.
 * `expects` is what the write replaces: the `data-expects` that `ui.expects` gave the form.
 */
export async function call(method, url, body, { signal, expects } = {}) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  if (expects === "nothing") headers["If-None-Match"] = "*";
  else if (expects) headers["If-Match"] = `"${expects}"`;
  const response = await request(url, { method, headers, body: isFile ? body : JSON.stringify(body), signal });
  const reply = await response.json().catch(() => null);
  if (response.ok) return reply;
  const { status, statusText } = response;
  const message = status === 401 ? LOGIN_ENDED : (reply?.detail ?? `${status} ${statusText}`);
  throw Object.assign(new Error(message), { status });
}

/** Opens another page. Awaited within `attempt`, it keeps the form busy until that page is there. */
export function leave(url) {
  location.assign(url);
  return new Promise((resolve) => addEventListener("pagehide", resolve, { once: true }));
}

/** Puts the message in the `.error` within `place`, making one if need be. Null clears it. */
export function showError(place, message) {
  let box = place.querySelector(".error");
  if (!box && message) {
    box = Object.assign(document.createElement("p"), { className: "error", role: "alert" });
    box.dataset.keep = "";
    place.append(box);
  }
  if (box) box.textContent = message ?? "";
}

// What the form names has been removed, or changed.
const STALE = new Set([404, 412]);

/** Runs `work` unless `place` is still busy, and shows its failure there. */
export async function attempt(place, work) {
  if (place.ariaBusy) return undefined;
  place.ariaBusy = "true"; // Disabling the button would take the focus from it.
  showError(place, null);
  try {
    return await work();
  } catch (error) {
    showError(place, error.message);
    if (STALE.has(error.status)) place.dispatchEvent(new CustomEvent("stale", { bubbles: true, detail: error.message }));
    return undefined;
  } finally {
    place.ariaBusy = null;
  }
}

let toastTimer;

export function announce(message) {
  const toast = document.getElementById("toast");
  toast.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), Math.max(4000, 80 * message.length));
}
