// One job in full, with its curve. It is the one that the address names, or else a recent one.

import { get } from "./api.js";
import { cell, counted, element, find, labelled, note, textCell, update } from "./elements.js";
import { isOpen, latencyOf, progressOf, shownJobs, subjectOf } from "./jobs.js";
import { jobLink, linked, workloadLink } from "./links.js";
import { convergencePlot, duration } from "./plot.js";

const SOURCES = {
  trial: "It is the fastest of these trials.",
  round: "The diamond marks it: the fastest trials were timed again in turns, since one timing can be lucky.",
  stored: "The diamond marks it: it is a record from before this job, which none of these trials has displaced.",
};

let chosen = null;
let watched = null;
let drawn = null;

// Without a choice, the job that is shown stays until it has ended and a newer one has a curve.
function idToWatch() {
  chosen = Number(linked().job) || chosen;
  if (chosen || (watched && isOpen(watched))) return chosen ?? watched.id;
  const newest = shownJobs().find((job) => job.trials_done)?.id ?? 0;
  return Math.max(newest, watched?.id ?? 0);
}

function captionOf(job, curve) {
  if (curve.source === "layers") {
    const gain = job.gain ? ` In the final round it ran ${job.gain.toFixed(2)} times as fast as untuned.` : "";
    const how = "A layer counts with its estimate until it is measured, and in the end as it ran inside the model.";
    return `Its layers sum to ${latencyOf(job)}. ${how}${gain}`;
  }
  return curve.source ? `Best: ${duration(curve.latency)}. ${SOURCES[curve.source]}` : "";
}

function figureOf(job, curve) {
  const points = curve.points.map(({ trial, latency }) => [trial, latency]);
  const caption = element("figcaption", {}, captionOf(job, curve));
  if (!points.length) return [job.kind === "check" ? "A check makes no trials." : "No trial has finished yet."];
  const final = ["round", "stored"].includes(curve.source) ? curve.latency : null;
  const title = job.kind === "model" ? "the model's time" : "fastest trial";
  return [convergencePlot(points, job.trials_done, "trials", final, title), caption];
}

function showLayers(layers, target) {
  const table = find("#watched table");
  const rows = layers.map((layer) => [
    textCell(workloadLink(layer.workload_key, target, layer.name), note(layer.inputs)),
    cell(`${layer.layers}`),
    cell(`${layer.latency ? "" : "≈ "}${(100 * layer.share).toFixed(1)}%`),
    cell(`${layer.trials}`),
    cell(duration(layer.latency) || "not tuned"),
  ]);
  const body = table.querySelector("tbody");
  while (body.children.length < rows.length) body.append(element("tr"));
  while (body.children.length > rows.length) body.lastElementChild.remove();
  rows.forEach((cells, place) => update(body.children[place], labelled(cells, table)));
  find("#watched details").hidden = !layers.length;
  find("#watched summary").textContent = counted(layers.length, "workload");
}

function showFacts(job) {
  const state = element("span", { className: job.state }, job.state);
  update(find("#watched h2"), [jobLink(job.id, `Job ${job.id}`)]);
  update(find("#watched .facts"), [
    element("p", {}, ...subjectOf(job)),
    element("p", {}, state, " ", ...progressOf(job), note(job.reason ?? job.worker ?? "")),
  ]);
}

// A link to a job that does not exist must not outlast the address.
function forgetIfRefused(error) {
  if ([404, 422].includes(error.status)) forgetWatched();
  throw error;
}

export async function showWatched() {
  const id = idToWatch();
  if (!id) return;
  const job = await get(`jobs/${id}`).catch(forgetIfRefused);
  const key = JSON.stringify([id, job.trials_done, job.latency, job.state]);
  const [curve, layers] =
    key === drawn ? [] : await Promise.all([get(`jobs/${id}/curve`), get(`jobs/${id}/layers`)]);
  if (id !== idToWatch()) return;
  watched = job;
  find("#watched").hidden = false;
  showFacts(job);
  if (!curve) return;
  find("#watched figure").replaceChildren(...figureOf(job, curve));
  showLayers(layers.items, job.target_key);
  drawn = key;
}

export function forgetWatched() {
  chosen = watched = drawn = null;
  find("#watched").hidden = true;
}
