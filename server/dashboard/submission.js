// The form that submits a job. It keeps what was typed, whatever goes wrong.

import { get, post } from "./api.js";
import { element, find } from "./elements.js";
import { fragment, jobLink } from "./links.js";

// Within this time, the same form again is taken for a second click, and not for a second job.
const REPEAT_MILLISECONDS = 2000;
const NUMBERS = ["trials", "seconds", "priority"];

const form = find("#submit");
const fields = form.elements;
let role = null;
let isSending = false;
// The last request that may have made a job: its body, its idempotency key, and when that lapses.
let sent = null;

const labelOf = (name) => fields[name].closest("label").firstChild.textContent.trim();
const sourceName = () => (fields.source.value === "file" ? "file" : "params");
export const maySubmit = () => ["submit", "admin"].includes(role);

function say(className, ...children) {
  find("#submitted").className = className;
  find("#submitted").replaceChildren(...children);
}

const whyForbidden = () =>
  `This token has the role ${role}, and cannot submit jobs. Sign in with one of the role submit; the form will be kept.`;

export function offerTo(newRole) {
  role = newRole;
  say("", role && !maySubmit() ? whyForbidden() : "");
}

// The part of the form that was touched last is the one that counts, and the other is greyed out.
function use(source) {
  fields.source.value = source;
  form.dataset.source = source;
}

export async function offerOperators() {
  if (fields.op.options.length) return;
  const operators = await get("operators");
  fields.op.replaceChildren(...operators.map(({ name, summary }) => element("option", { title: summary }, name)));
  fields.op.value = "matmul";
  fields.op.onchange = () => {
    const { defaults } = operators.find(({ name }) => name === fields.op.value);
    const words = Object.entries(defaults).map((pair) => pair.join("=").replaceAll(" ", ""));
    fields.params.value = words.join(" ");
    use("operator");
  };
  fields.op.onchange();
}

export function offerTargets(workers) {
  const keys = [...new Set(["cpu", "cuda", ...workers.flatMap((each) => each.targets)])];
  const offered = [...find("#targets").children].map((option) => option.value);
  if (keys.join() !== offered.join()) {
    find("#targets").replaceChildren(...keys.map((value) => element("option", { value })));
  }
}

function operatorText() {
  const params = new Map();
  for (const word of fields.params.value.replace(/\s*=\s*/g, "=").match(/\S+/g) ?? []) {
    const [, name, value] = word.match(/^([^=]+)=(.*?)[,;]?$/) ?? [];
    if (!name) throw new Error(`${labelOf("params")}: each is written NAME=VALUE, not ${word}`);
    if (params.has(name)) throw new Error(`${labelOf("params")}: ${name} is given twice`);
    params.set(name, value);
  }
  return JSON.stringify({ op: fields.op.value, params: Object.fromEntries(params) });
}

// A file's text is sent as it is: parsing it here would round its 64-bit numbers.
async function fileText() {
  const [file] = fields.file.files;
  if (!file) throw new Error(`${labelOf("file")}: choose a file`);
  try {
    const text = await file.text();
    JSON.parse(text);
    return text;
  } catch (error) {
    const cause = error instanceof SyntaxError ? "is not JSON in UTF-8" : "has changed; choose it again";
    throw new Error(`${labelOf("file")}: ${file.name} ${cause}`);
  }
}

async function jobText() {
  const settings = { target: fields.target.value };
  for (const name of ["target", ...NUMBERS]) {
    if (!fields[name].checkValidity()) throw new Error(`${labelOf(name)}: ${fields[name].validationMessage}`);
    if (NUMBERS.includes(name) && fields[name].value) settings[name] = Number(fields[name].value);
  }
  const workload = fields.source.value === "file" ? await fileText() : operatorText();
  return `{"workload":${workload},${JSON.stringify(settings).slice(1)}`;
}

// The service names a request's fields, and the form has its own words for those.
function inTheFormsWords({ status, message }) {
  if (status === null) return `${message} Press Submit again: that makes no second job.`;
  if (status !== 422) return message;
  if (!message.startsWith("body.")) return `${labelOf(sourceName())}: ${message}`;
  const named = (_, name) => `${labelOf(fields[name] ? name : sourceName())}: `;
  return message.replace(/body\.(\w+): /g, named).replaceAll("Input should", "it should");
}

function keyFor(body) {
  if (sent?.body !== body || performance.now() > sent.lapsesAt) {
    sent = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-"), lapsesAt: Infinity };
  }
  return sent.key;
}

async function submit() {
  if (!maySubmit()) throw new Error(whyForbidden());
  const body = await jobText();
  say("", "Submitting…");
  const { id } = await post("jobs?refuse_empty=true", body, { "Idempotency-Key": keyFor(body) });
  sent.lapsesAt = performance.now() + REPEAT_MILLISECONDS;
  say("", "Submitted as ", jobLink(id, `job ${id}`), ".");
  location.hash = fragment({ job: id });
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  await submit().catch((error) => say("failed", inTheFormsWords(error)));
  isSending = false;
};
fields.params.oninput = () => use("operator");
fields.file.onchange = () => use(fields.file.files.length ? "file" : "operator");
for (const choice of fields.source) choice.onchange = () => use(choice.value);
