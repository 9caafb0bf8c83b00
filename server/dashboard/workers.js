// The list of workers.

import { get } from "./api.js";
import { cell, find, textCell } from "./elements.js";
import { jobLink } from "./links.js";
import { Listing } from "./listing.js";
import { offerTargets } from "./submission.js";

function cellsOf({ name, targets, live, job_id }) {
  const doing = !live ? "silent" : job_id ? jobLink(job_id, `job ${job_id}`) : "idle";
  return [textCell(name), textCell(targets.join(", ")), cell(doing)];
}

async function fetchPage(window) {
  const page = await get("workers", window);
  offerTargets(page.items);
  return page;
}

export const workers = new Listing(find("#workers"), { fetchPage, keyOf: (worker) => worker.id, cellsOf });
