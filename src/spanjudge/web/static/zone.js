// Tells the server the time zone in which this browser shows times, so that it reads them in it too.
// A page that depends on the zone says with `data-zone` which one the server used.

const NAME = "spanjudge_zone";
const YEAR = 365 * 86400;
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const isSaved = () => document.cookie.split("; ").includes(`${NAME}=${zone}`);

if (!isSaved()) {
  document.cookie = `${NAME}=${zone}; Path=/; Max-Age=${YEAR}; SameSite=Lax`;
  const used = document.querySelector("[data-zone]")?.dataset.zone ?? zone;
  if (used !== zone && isSaved()) location.reload();
}
