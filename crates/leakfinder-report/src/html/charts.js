// Draws the charts that charts.rs describes. Names reach the page only as text nodes.

/** @typedef {[iteration: number, bytes: number]} Point */
/** @typedef {[from: number, to: number]} Span */
/** @typedef {{name: string, role: "measured" | "peak" | "held" | "projection" | "limit", points: Point[]}} Series */

const MARGIN = { left: 62, right: 14, top: 8, bottom: 36 };
/** A shorter drag, in pixels, is a click. */
const MIN_DRAG = 5;
/** About the width of a letter on a chart, in pixels. */
const LETTER = 6;
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** The index in UNITS that suits an amount. @param {number} bytes */
function magnitude(bytes) {
  return Math.min(Math.floor(Math.log2(Math.max(Math.abs(bytes), 1)) / 10), UNITS.length - 1);
}

/** @param {number} bytes @param {number} digits */
function formatBytes(bytes, digits) {
  const power = magnitude(bytes);
  return `${Number((bytes / 1024 ** power).toPrecision(digits))} ${UNITS[power]}`;
}

/** @param {number} iteration */
function formatIteration(iteration) {
  return iteration.toLocaleString("en", iteration < 1e7 ? {} : { notation: "compact", maximumSignificantDigits: 6 });
}

/** The span of some numbers, at least 1 wide. @param {number[]} values @returns {Span} */
function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  return [low, values.reduce((a, b) => Math.max(a, b), low + Math.max(1, Math.abs(low) / 1e9))];
}

/** Up to six round, whole values in a span. @param {Span} span @param {number} unit */
function ticks([from, to], unit) {
  const rough = Math.max((to - from) / 5, 1) / unit;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 5].find((factor) => factor * decade >= rough) ?? 10) * decade * unit;
  const first = Math.ceil(from / step);
  return Array.from({ length: 6 }, (_, index) => (first + index) * step).filter((tick) => tick <= to);
}

/** Maps one span onto another. @param {number} value @param {Span} from @param {Span} onto */
function scale(value, from, onto) {
  return onto[0] + ((value - from[0]) / (from[1] - from[0])) * (onto[1] - onto[0]);
}

/** The height of a line at an iteration, if it reaches there. @param {Point[]} points @param {number} at */
function valueAt(points, at) {
  const index = points.findIndex(([iteration]) => iteration >= at);
  const [before, after] = [points[index - 1], points[index]];
  if (after?.[0] === at) return after[1];
  return before && after ? scale(at, [before[0], after[0]], [before[1], after[1]]) : undefined;
}

/** The part of a line within a span. @param {Point[]} points @param {Span} span @returns {Point[]} */
function clip(points, [from, to]) {
  /** @type {(at: number) => Point[]} */
  const end = (at) => {
    const bytes = valueAt(points, at);
    return bytes === undefined ? [] : [[at, bytes]];
  };
  return [...end(from), ...points.filter(([at]) => at > from && at < to), ...end(to)];
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** @param {Series} series @param {number} index */
function colour({ role }, index) {
  const marks = { peak: "var(--red)", held: "var(--amber)", projection: "var(--faint)", limit: "var(--red)" };
  return role === "measured" ? `var(--series-${index})` : marks[role];
}

/** A line of the legend or the tooltip. @param {string} tag @param {string} hue @param {string} text */
function keyed(tag, hue, text) {
  const [entry, swatch] = [document.createElement(tag), document.createElement("span")];
  swatch.className = "swatch";
  swatch.style.color = hue;
  entry.append(swatch, text);
  return entry;
}

class Chart {
  /** @param {HTMLElement} card */
  constructor(card) {
    /** @type {{series: Series[], axis: string, steps: [end: number, name: string][]}} */
    const data = JSON.parse(card.dataset.chart ?? "");
    this.series = data.series;
    this.axis = data.axis;
    this.steps = data.steps;
    this.svg = /** @type {SVGSVGElement} */ (card.querySelector("svg"));
    this.tooltip = /** @type {HTMLElement} */ (card.querySelector(".tooltip"));
    this.reset = /** @type {HTMLElement} */ (card.querySelector("button"));
    this.cursor = shape("rect", { class: "cursor", y: MARGIN.top });
    this.whole = extent([0, ...this.series.flatMap(({ points }) => points.map(([at]) => at))]);
    this.view = this.whole;
    /** Where a drag began, in pixels. @type {number | undefined} */
    this.anchor = undefined;

    const legend = this.series.map((series, index) => keyed("li", colour(series, index), series.name));
    card.querySelector(".legend")?.append(...legend);
    this.listen();
    this.draw();
  }

  listen() {
    this.svg.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.anchor = this.pixel(event);
      this.svg.setPointerCapture(event.pointerId);
    });
    this.svg.addEventListener("pointermove", (event) => this.hover(this.pixel(event)));
    this.svg.addEventListener("pointerup", (event) => this.release(this.pixel(event)));
    this.svg.addEventListener("pointerleave", () => this.leave());
    this.svg.addEventListener("dblclick", () => this.zoom(this.whole));
    this.reset.addEventListener("click", () => this.zoom(this.whole));
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  /** @returns {Span} */
  get across() {
    return [MARGIN.left, Math.max(this.svg.clientWidth - MARGIN.right, MARGIN.left + 1)];
  }

  /** @returns {Span} */
  get upward() {
    return [this.svg.clientHeight - MARGIN.bottom, MARGIN.top];
  }

  /** The pointer's position, kept inside the plot. @param {PointerEvent} event */
  pixel(event) {
    const [left, right] = this.across;
    return Math.min(Math.max(event.clientX - this.svg.getBoundingClientRect().left, left), right);
  }

  /** @param {number} pixel */
  iteration(pixel) {
    return Math.round(scale(pixel, this.across, this.view));
  }

  draw() {
    const { across, upward, view } = this;
    const lines = this.series.map(({ points }) => clip(points, view));
    const heights = lines.flat().map(([, bytes]) => bytes);
    // Only a zoomed chart leaves zero out, so that noise does not look like growth at first sight.
    const range = extent(view === this.whole || heights.length === 0 ? [0, ...heights] : heights);
    const x = (/** @type {number} */ at) => scale(at, view, across);
    const y = (/** @type {number} */ bytes) => scale(bytes, range, upward);

    const levels = ticks(range, 1024 ** magnitude(range[1])).flatMap((bytes) => [
      shape("line", { class: "grid", x1: across[0], x2: across[1], y1: y(bytes), y2: y(bytes) }),
      shape("text", { x: across[0] - 6, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes, 5)),
    ]);
    const marks = ticks(view, 1).map((at) =>
      shape("text", { class: "iteration", x: x(at), y: upward[0] + 16, "text-anchor": "middle" }, formatIteration(at)),
    );
    const caption = { x: (across[0] + across[1]) / 2, y: upward[0] + 32, "text-anchor": "middle" };
    const curves = this.series.map((series, index) => {
      const [line, look] = [lines[index] ?? [], { class: series.role, style: `color: ${colour(series, index)}` }];
      const [only] = series.points.length === 1 ? line : [];
      if (only) return shape("circle", { ...look, cx: x(only[0]), cy: y(only[1]), r: 4 });
      return shape("polyline", { ...look, points: line.map(([at, bytes]) => `${x(at)},${y(bytes)}`).join(" ") });
    });
    const title = shape("text", caption, `${this.axis} (drag to zoom)`);
    this.svg.replaceChildren(...levels, ...marks, title, ...this.stepMarks(x), ...curves);
  }

  /** A line at the end of each step, and its name where that fits. @param {(at: number) => number} x */
  stepMarks(x) {
    const [[left, right], [bottom, top]] = [this.across, this.upward];
    return this.steps.flatMap(([end, name], index) => {
      const [from, to] = [Math.max(x(this.steps[index - 1]?.[0] ?? 0), left), Math.min(x(end), right)];
      if (to <= from) return [];
      const line = shape("line", { class: "step-end", x1: to, x2: to, y1: top, y2: bottom });
      const label = shape("text", { class: "step", x: (from + to) / 2, y: bottom - 6, "text-anchor": "middle" }, name);
      return to - from > LETTER * name.length ? [line, label] : [line];
    });
  }

  /** @param {number} pixel */
  hover(pixel) {
    const from = this.anchor ?? pixel;
    this.cursor.setAttribute("x", String(Math.min(from, pixel)));
    this.cursor.setAttribute("width", String(Math.abs(from - pixel) || 0.1));
    this.cursor.setAttribute("height", String(this.upward[0] - MARGIN.top));
    if (!this.cursor.isConnected) this.svg.append(this.cursor);

    const at = this.iteration(pixel);
    const readings = this.series.flatMap((series, index) => {
      const bytes = valueAt(series.points, at);
      return bytes === undefined ? [] : keyed("div", colour(series, index), `${series.name}: ${formatBytes(bytes, 4)}`);
    });
    const step = this.steps.find(([end]) => end >= at)?.[1];
    this.tooltip.replaceChildren(step ?? `${this.axis} ${formatIteration(at)}`, ...readings);
    this.tooltip.hidden = false;
    const onLeft = pixel > this.svg.clientWidth / 2;
    this.tooltip.style.left = onLeft ? "" : `${pixel + 32}px`;
    this.tooltip.style.right = onLeft ? `${this.svg.clientWidth - pixel + 32}px` : "";
  }

  /** @param {number} pixel */
  release(pixel) {
    const from = this.anchor ?? pixel;
    this.anchor = undefined;
    if (Math.abs(from - pixel) >= MIN_DRAG) this.zoom(extent([this.iteration(from), this.iteration(pixel)]));
  }

  leave() {
    this.anchor = undefined;
    this.tooltip.hidden = true;
    this.cursor.remove();
  }

  /** @param {Span} view */
  zoom(view) {
    this.view = view;
    this.reset.hidden = view === this.whole;
    this.leave();
    this.draw();
  }
}

for (const card of document.querySelectorAll(".chart")) new Chart(/** @type {HTMLElement} */ (card));

document.querySelector("#theme")?.addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});
