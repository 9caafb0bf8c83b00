// The form that submits a job.

import { get } from "./api.js";
import { element, find } from "./elements.js";

const fields = find("#submit").elements;

export async function offerOperators() {
  const operators = await get("operators");
  fields.op.replaceChildren(
    ...operators.map(({ name, summary }) => element("option", { title: summary }, name)),
  );
  fields.op.value = "matmul";
  fields.op.onchange = () => {
    const { defaults } = operators.find(({ name }) => name === fields.op.value);
    const words = Object.entries(defaults).map((pair) => pair.join("=").replaceAll(" ", ""));
    fields.params.value = words.join(" ");
    fields.file.value = "";
  };
  fields.op.onchange();
}

export function offerTargets(workers) {
  const keys = new Set(["cpu", "cuda", ...workers.flatMap((each) => each.targets)]);
  if (keys.size !== find("#targets").children.length) {
    find("#targets").replaceChildren(...[...keys].map((value) => element("option", { value })));
  }
}

function operatorText() {
  const pairs = (fields.params.value.match(/\S+/g) ?? []).map((word) => {
    const [, name, value] = word.match(/^([^=]+)=(.*)$/) ?? [];
    if (!name) throw new Error(`A parameter is written NAME=VALUE, without spaces, not ${word}`);
    return [name, value];
  });
  return JSON.stringify({ op: fields.op.value, params: Object.fromEntries(pairs) });
}

// A file's text is sent as it is: parsing it here would round its 64-bit numbers.
export async function jobText() {
  const [file] = fields.file.files;
  const workload = file ? await file.text() : operatorText();
  try {
    JSON.parse(workload);
  } catch {
    throw new Error(`${file.name} is not JSON.`);
  }
  const settings = { target: fields.target.value };
  for (const name of ["trials", "seconds", "priority"]) {
    if (fields[name].value) settings[name] = Number(fields[name].value);
  }
  return `{"workload":${workload},${JSON.stringify(settings).slice(1)}`;
}
