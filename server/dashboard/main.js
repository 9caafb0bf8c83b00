// Signing in, and keeping the page up to date.

import { forgetToken, get, hasToken, keepToken } from "./api.js";
import { find } from "./elements.js";
import { allowCancelling, jobs } from "./jobs.js";
import { linked } from "./links.js";
import { reporting } from "./notice.js";
import { schedules, showLinkedWorkload } from "./schedules.js";
import { maySubmit, offerOperators, offerTo } from "./submission.js";
import { forgetWatched, showWatched } from "./watching.js";
import { workers } from "./workers.js";

const REFRESH_MILLISECONDS = 1000;

let caller = null;

function showCaller(token) {
  caller = token;
  find("#caller").textContent = token ? `${token.name} (${token.role})` : "";
  find("main").hidden = find("#sign-out").hidden = !token;
  find("#sign-in").hidden = Boolean(token);
  offerTo(token?.role);
  allowCancelling(maySubmit());
}

const followLink = reporting(async () => {
  if (!caller) return;
  await Promise.all([showLinkedWorkload(), jobs.refresh().then(showWatched)]);
  if (linked().job) find("#watched").scrollIntoView({ block: "nearest" });
});

async function enter() {
  const token = await get("me");
  await offerOperators();
  showCaller(token);
  followLink();
}

const refresh = reporting(async () => {
  if (!hasToken()) return;
  if (!caller) await enter();
  await Promise.all([jobs.refresh().then(showWatched), workers.refresh(), schedules.refresh()]);
}, true);

function signOut() {
  forgetToken();
  showCaller(null);
  forgetWatched();
  for (const listing of [jobs, workers, schedules]) listing.clear();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

find("#sign-in").onsubmit = reporting(async () => {
  keepToken(find("#sign-in").elements.token.value);
  find("#sign-in").reset();
  await enter();
  refresh();
});
find("#sign-out").onclick = signOut;
addEventListener("denied", signOut);
addEventListener("hashchange", followLink);

if (!hasToken()) showCaller(null);
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, REFRESH_MILLISECONDS));
}
