// The list of best schedules, and the dialog that shows the workload which the address names.

import { get } from "./api.js";
import { cell, element, find, note, textCell } from "./elements.js";
import { linked, workloadLink } from "./links.js";
import { Listing } from "./listing.js";
import { reporting } from "./notice.js";
import { duration } from "./plot.js";

const CONFIRMED = "One of this service's workers has timed and checked it.";
const UNCONFIRMED = "It came from elsewhere, and no worker for its target has timed it since.";

const dialog = find("#schedule");
const search = find("#best input");
let best = null;

function trustOf({ confirmed }) {
  const [className, title] = confirmed ? ["succeeded", CONFIRMED] : ["queued", UNCONFIRMED];
  return element("span", { className, title }, confirmed ? "confirmed" : "unconfirmed");
}

const aliasesOf = ({ other_names }) => (other_names.length ? [note(`also ${other_names.join(", ")}`)] : []);

function cellsOf(row) {
  return [
    textCell(workloadLink(row.key, row.target_key, row.name), ...aliasesOf(row)),
    textCell(row.inputs),
    cell(element("code", {}, row.key.slice(0, 12))),
    textCell(row.target_key ?? ""),
    cell(`${row.trials ?? 0}`),
    cell(duration(row.latency ?? null) || (row.trials ? "all failed" : "not tuned")),
    cell(...(row.latency ? [trustOf(row)] : [])),
  ];
}

// If a search finds no tuned workload, it shows those that are known but have no records.
async function fetchPage(window) {
  const query = { ...window, search: search.value };
  let { items, next } = await get("workloads", { ...query, tuned: true });
  if (!items.length && search.value.trim()) ({ items, next } = await get("workloads", query));
  const rows = items.flatMap(({ targets, ...workload }) =>
    targets.length ? targets.map((target) => ({ ...workload, ...target })) : [workload],
  );
  return { items: rows, next };
}

export const schedules = new Listing(find("#best"), {
  fetchPage,
  keyOf: (row) => `${row.key} ${row.target_key}`,
  cellsOf,
});

function describeBest(record) {
  const origin = record.sender ? `, from ${record.sender}` : "";
  const line = `${duration(record.latency)} on ${record.target_key}${origin}: `;
  return [line, trustOf(record), note(record.confirmed ? CONFIRMED : UNCONFIRMED)];
}

export async function showLinkedWorkload() {
  const { workload: key, target } = linked();
  if (!key) return dialog.close();
  const path = `workloads/${encodeURIComponent(key)}`;
  const workload = await get(path);
  const tuned = workload.targets.filter((each) => each.latency).map((each) => each.target_key);
  const shown = tuned.includes(target) ? target : tuned[0];
  best = shown ? await get(`${path}/best/text`, { target: shown }) : null;
  const others = tuned.filter((each) => each !== shown).flatMap((x) => [" ", workloadLink(key, x, x)]);
  dialog.querySelector("h2").replaceChildren(workload.name, note(workload.inputs), ...aliasesOf(workload));
  find("#outcome").replaceChildren(...(best ? describeBest(best) : ["No schedule is stored for it yet."]));
  find("#other-targets").replaceChildren(...(others.length ? ["Also tuned for", ...others] : []));
  find("#texts").hidden = !best;
  find("#loops").textContent = best?.loops;
  find("#steps").textContent = best?.steps;
  find("#copied").textContent = "";
  if (!dialog.open) dialog.showModal();
}

// Over plain HTTP a browser gives pages no clipboard, so the text is selected for the user to copy.
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    find("#copied").textContent = "Copied.";
  } catch {
    find("#steps").textContent = text;
    getSelection().selectAllChildren(find("#steps"));
    find("#copied").textContent = "Selected below. Press Ctrl+C to copy it.";
  }
}

find("#copy-steps").onclick = () => copy(best.steps);
find("#copy-json").onclick = () => copy(best.trace_json);
dialog.onclose = () => {
  if (linked().workload && !find("main").hidden) history.replaceState(null, "", location.pathname);
};
search.oninput = reporting(() => schedules.restart());
