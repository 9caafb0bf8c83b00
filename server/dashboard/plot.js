// The best time so far against the number of trials.

import { duration } from "./elements.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 210, 58, 14, 10, 34];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function convergencePlot(improvements, trials) {
  const last = Math.max(trials, improvements.at(-1).trial, 2);
  const high = Math.log(improvements[0].latency * 1.05);
  const low = Math.log(improvements.at(-1).latency / 1.05);
  const x = (trial) => LEFT + ((trial - 1) / (last - 1)) * (WIDTH - LEFT - RIGHT);
  const y = (latency) => TOP + ((high - Math.log(latency)) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, `${text}`);
  const shares = [0, 0.25, 0.5, 0.75, 1];

  const levels = shares.map((share) => Math.exp(low + share * (high - low)));
  const ticks = [...new Set(shares.map((share) => Math.round(1 + share * (last - 1))))];
  const [first, ...later] = improvements;
  const steps = later.map((each) => `H${x(each.trial)} V${y(each.latency)}`).join(" ");
  return shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Best time against trials" },
    ...levels.flatMap((level) => [
      shape("path", { class: "grid", d: `M${LEFT} ${y(level)} H${WIDTH - RIGHT}` }),
      label(duration(level), LEFT - 6, y(level) + 4, "end"),
    ]),
    ...ticks.map((trial) => label(trial, x(trial), HEIGHT - BOTTOM + 15, "middle")),
    label("trials", (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 3, "middle"),
    shape("path", { class: "curve", d: `M${x(first.trial)} ${y(first.latency)} ${steps} H${x(last)}` }),
    ...improvements.map(({ trial, latency }) =>
      shape(
        "circle",
        { cx: x(trial), cy: y(latency), r: 3 },
        shape("title", {}, `trial ${trial}: ${duration(latency)}`),
      ),
    ),
  );
}
