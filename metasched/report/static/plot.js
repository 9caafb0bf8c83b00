// The plots of the dashboard and of reports.

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 220, 62, 22, 20, 36];
const MOST_TICKS = 6;

const rounded = (number) => Number(number.toPrecision(3));

export function duration(seconds) {
  if (seconds === null) return "";
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${rounded(seconds * scale)} ${unit}`;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const range = (first, last) => Array.from({ length: last - first + 1 }, (_, n) => first + n);

// The multiples of the finest round step that leaves few enough.
function evenTicks(low, high, leastStep = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / MOST_TICKS));
  const fine = [1, 2, 5, 10].map((digit) => digit * power).find((step) => (high - low) / step < MOST_TICKS);
  const step = Math.max(fine ?? 20 * power, leastStep);
  return range(Math.ceil(low / step), Math.floor(high / step)).map((n) => n * step);
}

// Round values that lie about evenly on a logarithmic axis.
function spreadTicks(low, high) {
  if (high < 8 * low) return evenTicks(low, high);
  const powers = range(Math.floor(Math.log10(low)), Math.floor(Math.log10(high))).map((n) => 10 ** n);
  const [fine, coarse, whole] = [[1, 2, 5], [1, 3], [1]].map((digits) =>
    powers.flatMap((power) => digits.map((digit) => digit * power)).filter((x) => low <= x && x <= high),
  );
  const thinned = whole.filter((_, n) => n % Math.ceil(whole.length / MOST_TICKS) === 0);
  return [fine, coarse, thinned].find((ticks) => ticks.length <= MOST_TICKS);
}

// An axis has a title, its ticks, their text, and each value's share of its length.
function linear(title, low, high, text) {
  const ticks = evenTicks(low, high, 1);
  return { title, ticks, text, share: (value) => (value - low) / (high - low) };
}

function logarithmic(title, values, text, margin = 1.05) {
  const low = Math.log(Math.min(...values) / margin);
  const span = Math.log(Math.max(...values) * margin) - low;
  const ticks = spreadTicks(Math.exp(low), Math.exp(low + span));
  return { title, ticks, text, share: (value) => (Math.log(value) - low) / span };
}

// `lines` are lists of [x, y], and `dots` are [x, y, text]. A `diamond` is a dot with a level line.
function plot(across, up, lines, dots, diamond = null) {
  const x = (value) => LEFT + across.share(value) * (WIDTH - LEFT - RIGHT);
  const y = (value) => HEIGHT - BOTTOM - up.share(value) * (HEIGHT - TOP - BOTTOM);
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, `${text}`);
  const path = (points) => `M${points.map(([a, b]) => `${x(a)} ${y(b)}`).join(" L")}`;
  return shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${up.title} against ${across.title}` },
    ...up.ticks.flatMap((level) => [
      shape("path", { class: "grid", d: `M${LEFT} ${y(level)} H${WIDTH - RIGHT}` }),
      label(up.text(level), LEFT - 6, y(level) + 4, "end"),
    ]),
    shape("path", { class: "grid", d: `M${LEFT} ${TOP} V${HEIGHT - BOTTOM} H${WIDTH - RIGHT}`, fill: "none" }),
    ...across.ticks.flatMap((tick) => [
      shape("path", { class: "grid", d: `M${x(tick)} ${HEIGHT - BOTTOM} v4` }),
      label(across.text(tick), x(tick), HEIGHT - BOTTOM + 17, "middle"),
    ]),
    label(across.title, (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 3, "middle"),
    label(up.title, LEFT, 11, "start"),
    ...lines.map((points) => shape("path", { class: "curve", d: path(points) })),
    ...dots.map(([a, b, text]) => shape("circle", { cx: x(a), cy: y(b), r: 3 }, shape("title", {}, text))),
    ...(diamond ? [diamond] : []).flatMap(([a, b, text]) => [
      shape("path", { class: "level", d: `M${LEFT} ${y(b)} H${x(a)}` }),
      shape("path", { class: "final", d: `M${x(a)} ${y(b) - 5} l5 5 l-5 5 l-5 -5 z` }, shape("title", {}, text)),
    ]),
  );
}

// `improvements` are [place, latency], where places count trials or seconds, up to `last`.
// `final` is the time that counts in the end, if that is not the last of those.
export function convergencePlot(improvements, last, unit, final = null, title = "fastest trial") {
  const latencies = [...improvements.map(([, latency]) => latency), ...(final ? [final] : [])];
  const end = Math.ceil(Math.max(last, improvements.at(-1)[0], 1));
  const steps = improvements.flatMap(([at, latency], n) => [
    [at, latency],
    [improvements[n + 1]?.[0] ?? end, latency],
  ]);
  return plot(
    linear(unit, 0, end, String),
    logarithmic(title, latencies, duration),
    [steps],
    improvements.map(([at, latency]) => [at, latency, `${duration(latency)} after ${rounded(at)} ${unit}`]),
    final && [end, final, `${duration(final)} in the end`],
  );
}

// `pairs` are [predicted, measured].
export function predictionPlot(pairs) {
  return plot(
    logarithmic("predicted", pairs.map(([predicted]) => predicted), duration),
    logarithmic("measured", pairs.map(([, measured]) => measured), duration),
    [],
    pairs.map(([a, b]) => [a, b, `predicted ${duration(a)}, measured ${duration(b)}`]),
  );
}

// `kernels` are [operations for each byte, operations a second, name].
export function rooflinePlot(kernels, peak, bandwidth) {
  const ridge = peak / bandwidth;
  const intensities = [ridge / 16, ridge * 8, ...kernels.flatMap(([each]) => [each / 2, each * 2])];
  const [least, most] = [Math.min(...intensities), Math.max(...intensities)];
  const roof = [[least, least * bandwidth], [ridge, peak], [most, peak]];
  return plot(
    logarithmic("operations for each byte", [least, most], rounded, 1),
    logarithmic("GFLOP/s", [...roof, ...kernels].map(([, rate]) => rate), (rate) => rounded(rate / 1e9), 1.2),
    [roof],
    kernels.map(([a, b, name]) => [a, b, `${name}: ${rounded(b / 1e9)} GFLOP/s`]),
  );
}
