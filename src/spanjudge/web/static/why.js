// Fetches the themes of the Why page, which take longer than the rest of it.

import { LOGIN_ENDED, request } from "./api.js";

const PENDING_MS = 2000;
const place = document.getElementById("themes");

async function load() {
  const response = await request(place.dataset.source, { headers: { Accept: "text/html" } });
  if (response.redirected) throw new Error(LOGIN_ENDED);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const themes = page.getElementById("themes");
  if (!themes) throw new Error(page.getElementById("cause")?.textContent ?? response.statusText);
  place.replaceChildren(...themes.childNodes);
  if (themes.dataset.pending === undefined) return;
  await new Promise((resolve) => setTimeout(resolve, PENDING_MS));
  await load();
}

load().catch((error) => {
  place.querySelector("p").textContent = `The themes could not be read: ${error.message}`;
});
