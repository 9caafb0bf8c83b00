// The address's fragment names the job that is watched, and the workload that is shown.

import { element } from "./elements.js";

export const linked = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const fragment = (fields) => `#${new URLSearchParams(fields)}`;
export const jobLink = (id, text = `${id}`) => element("a", { href: fragment({ job: id }) }, text);

export function workloadLink(workload, target, text) {
  return element("a", { href: fragment(target ? { workload, target } : { workload }) }, text);
}
