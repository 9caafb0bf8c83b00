// Signing in, and keeping the page up to date.

import { forgetToken, get, hasToken, keepToken, post } from "./api.js";
import { button, cell, element, find, Listing, textCell } from "./elements.js";
import { convergencePlot, duration } from "./plot.js";
import { jobText, offerOperators, offerTargets } from "./submission.js";

const REFRESH_MILLISECONDS = 1000;

let caller = null;
let chosenJob = null;
let plotted = null;
let noticeIsPassing = false;

const maySubmit = () => ["submit", "admin"].includes(caller?.role);
const isOpen = (job) => ["queued", "running"].includes(job.state);

function tell(message, isPassing = false) {
  find("#notice").textContent = message;
  noticeIsPassing = isPassing;
}

// What a user's action went wrong with stays shown. A failed refresh is shown until one works.
const reporting = (action, isPassing = false) => async (event) => {
  event?.preventDefault();
  try {
    await action();
    if (!isPassing || noticeIsPassing) tell("");
  } catch (error) {
    if (error.status === 401) signOut();
    tell(error.message, isPassing && error.status !== 401);
  }
};

function progressOf(job) {
  const shares = [job.trials_done / (job.trials ?? Infinity), job.seconds_used / (job.seconds ?? Infinity)];
  const value = job.state === "succeeded" ? 1 : Math.max(...shares);
  return [element("progress", { value }), `${job.trials_done}${job.trials ? `/${job.trials}` : ""}`];
}

function jobCells(job) {
  const choose = reporting(async () => {
    chosenJob = job.id;
    await showJobs();
  });
  const cancel = reporting(() => post(`jobs/${job.id}/cancel`).then(showJobs));
  return [
    cell(button(`${job.id}`, choose)),
    textCell(job.workload_name),
    element("td", { className: job.state }, job.state),
    cell(...progressOf(job)),
    cell(duration(job.latency)),
    textCell(job.reason ?? job.worker ?? job.target),
    cell(isOpen(job) && maySubmit() ? button("Cancel", cancel) : ""),
  ];
}

function workerCells({ name, targets, live, job_id }) {
  const doing = !live ? "silent" : job_id ? `job ${job_id}` : "idle";
  return [textCell(name), textCell(targets.join(", ")), cell(doing)];
}

function scheduleCells(row) {
  return [
    textCell(row.name),
    textCell(row.inputs),
    cell(element("code", {}, row.key.slice(0, 12))),
    textCell(row.target_key),
    cell(`${row.trials}`),
    cell(duration(row.latency)),
    cell(row.latency ? button("Show", reporting(() => showSchedule(row))) : ""),
  ];
}

async function showSchedule({ key, name, target_key }) {
  const best = await get(`workloads/${key}/best/text`, { target: target_key });
  const origin = best.sender ? `, from ${best.sender}` : "";
  find("#schedule h2").textContent = name;
  find("#schedule p").textContent = `${duration(best.latency)} on ${target_key}${origin}`;
  find("#loops").textContent = best.loops;
  find("#steps").textContent = best.steps;
  find("#schedule").showModal();
}

async function showConvergence(job) {
  const key = JSON.stringify([job?.id, job?.trials_done]);
  if (key === plotted) return;
  const improvements = job ? await get(`jobs/${job.id}/improvements`) : [];
  const points = improvements.map(({ trial, latency }) => [trial, latency]);
  find("#convergence h2").textContent = job ? `Convergence of job ${job.id}` : "Convergence";
  find("#convergence figure").replaceChildren(
    points.length ? convergencePlot(points, job.trials_done, "trials") : "No trial has finished yet.",
  );
  plotted = key;
}

async function showJobs() {
  const { items, next } = await get("jobs", { limit: jobs.limit });
  jobs.show(items, next);
  await showConvergence(items.find((job) => job.id === chosenJob) ?? items.find((job) => job.latency));
}

async function showWorkers() {
  const { items, next } = await get("workers", { limit: workers.limit });
  workers.show(items.map(({ seen_at, ...steady }) => steady), next);
  offerTargets(items);
}

async function showSchedules() {
  const search = find("#search").value;
  const { items, next } = await get("workloads", { search, limit: schedules.limit });
  if (search !== find("#search").value) return;
  schedules.show(items.flatMap(({ targets, ...each }) => targets.map((x) => ({ ...each, ...x }))), next);
}

const refresh = reporting(async () => {
  if (!hasToken()) return;
  if (!caller) await enter();
  await Promise.all([showJobs(), showWorkers(), showSchedules()]);
}, true);

const jobs = new Listing("#jobs", jobCells, refresh);
const workers = new Listing("#workers", workerCells, refresh);
const schedules = new Listing("#best", scheduleCells, refresh);

function showCaller(token) {
  caller = token;
  find("#caller").textContent = token ? `${token.name} (${token.role})` : "";
  find("main").hidden = find("#sign-out").hidden = !token;
  find("#sign-in").hidden = Boolean(token);
  find("#submit").hidden = !maySubmit();
}

async function enter() {
  const token = await get("me");
  await offerOperators();
  showCaller(token);
}

function signOut() {
  forgetToken();
  showCaller(null);
  for (const listing of [jobs, workers, schedules]) listing.show([], false);
}

find("#sign-in").onsubmit = reporting(async () => {
  keepToken(find("#sign-in").elements.token.value);
  find("#sign-in").reset();
  await enter();
  await refresh();
});
find("#sign-out").onclick = signOut;
find("#search").oninput = reporting(showSchedules);
find("#submit").onsubmit = reporting(async () => {
  chosenJob = (await post("jobs", await jobText())).id;
  await showJobs();
});

if (!hasToken()) showCaller(null);
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, REFRESH_MILLISECONDS));
}
