// The list of jobs: filtering it, and cancelling one.

import { get, post } from "./api.js";
import { button, cell, counted, element, find, moment, note, textCell } from "./elements.js";
import { jobLink, workloadLink } from "./links.js";
import { Listing } from "./listing.js";
import { reporting } from "./notice.js";
import { duration } from "./plot.js";

const STILL_MILLISECONDS = 1500;

const section = find("#jobs");
const filter = find("#jobs form").elements;
let mayCancel = false;
let pointedAt = -Infinity;
let shown = [];

export const isOpen = (job) => ["queued", "running"].includes(job.state);
export const shownJobs = () => shown;
export const allowCancelling = (may) => (mayCancel = may);

export function progressOf(job) {
  const shares = [job.trials_done / (job.trials ?? Infinity), job.seconds_used / (job.seconds ?? Infinity)];
  const value = job.state === "succeeded" ? 1 : Math.max(...shares);
  const trials = job.trials ? `${job.trials_done}/${job.trials}` : counted(job.trials_done, "trial");
  const seconds = job.seconds ? `, ${Math.round(job.seconds_used)}/${job.seconds} s` : "";
  return [element("progress", { value, ariaLabel: "Progress" }), trials + seconds];
}

// A model's time has estimates in it until every workload is measured.
export function latencyOf(job) {
  return `${job.workloads_tuned < job.workloads ? "≈ " : ""}${duration(job.latency)}`;
}

export function subjectOf(job) {
  if (job.kind === "model") {
    return [job.name, note(`a model, ${job.workloads_tuned} of ${counted(job.workloads, "workload")} tuned`)];
  }
  return [workloadLink(job.workload_key, job.target_key, job.name), note(job.inputs)];
}

function confirmed(question) {
  const dialog = find("#confirmation");
  dialog.querySelector("p").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue === "yes")));
}

async function cancel({ id, name, submitter }) {
  if (await confirmed(`Cancel job ${id}, ${name}, from ${submitter}? What it has measured stays stored.`)) {
    await post(`jobs/${id}/cancel`);
    await jobs.refresh();
    section.querySelector(`a[href="#job=${id}"]`)?.focus({ preventScroll: true });
  }
}

function cellsOf(job) {
  const asks = job.asks > 1 ? `, asked for ${job.asks} times` : "";
  const cancelling = button("Cancel", reporting(() => cancel(job)));
  cancelling.ariaLabel = `Cancel job ${job.id}`;
  return [
    cell(jobLink(job.id)),
    textCell(...subjectOf(job)),
    element("td", { className: job.state }, job.state),
    cell(...progressOf(job)),
    cell(latencyOf(job)),
    textCell(moment(job.created_at), note(job.submitter + asks)),
    textCell(job.reason ?? job.worker ?? job.target_key ?? job.target),
    cell(...(isOpen(job) && mayCancel ? [cancelling] : [])),
  ];
}

// New jobs must not shift the rows under a pointer that is moving to one, or under the keyboard.
function isInUse() {
  const hasKeyboard = section.querySelector("tbody :focus-visible") || find("#confirmation").open;
  return hasKeyboard || performance.now() - pointedAt < STILL_MILLISECONDS;
}

async function fetchPage({ cursor, limit }) {
  const wanted = { state: filter.state.value, kind: filter.kind.value, search: filter.search.value };
  let page = await get("jobs", { ...wanted, cursor, limit });
  const isHeld = !cursor && shown.length > 0 && page.items[0]?.id > shown[0].id && isInUse();
  if (isHeld) page = await get("jobs", { ...wanted, cursor: shown[0].id + 1, limit });
  find("#held").hidden = !isHeld;
  find("#jobs .empty").textContent = Object.values(wanted).some(Boolean) ? "No jobs match." : "No jobs yet.";
  shown = page.items;
  return page;
}

export const jobs = new Listing(section, { fetchPage, keyOf: (job) => job.id, cellsOf });

section.querySelector("tbody").onpointermove = () => (pointedAt = performance.now());
section.querySelector("tbody").onpointerleave = () => (pointedAt = -Infinity);
find("#jobs form").oninput = find("#jobs form").onsubmit = reporting(() => jobs.restart());
