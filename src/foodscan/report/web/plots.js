// SVG plots and HTML tables. This file only draws; report/statistics.py computes the values.
"use strict";

const PLOT_HEIGHT_PX = 280;
const PLOT_MARGINS_PX = { left: 52, right: 16, top: 10, bottom: 42 };
const MIN_TICK_SPACING_PX = 45;

/** Return the ticks of a linear axis that covers `values`, and `toPixel`, which maps a value to its coordinate. */
function computeAxis(values, startPx, endPx, minStep = 0) {
  const [min, max] = computeExtent(values);
  const maxIntervalCount = Math.max(2, Math.abs(endPx - startPx) / MIN_TICK_SPACING_PX);
  const step = roundUpStep(Math.max(minStep, (max - min || 1) / maxIntervalCount));
  const firstIndex = Math.floor(min / step);
  const intervalCount = Math.max(Math.ceil(max / step) - firstIndex, 1);
  return {
    ticks: Array.from({ length: intervalCount + 1 }, (_, index) => removeRoundingError((firstIndex + index) * step)),
    toPixel: (value) => startPx + ((value / step - firstIndex) / intervalCount) * (endPx - startPx),
  };
}

const removeRoundingError = (value) => Number(value.toPrecision(12));
const formatTick = (value) => String(value).replace("-", "−");

/**
 * Return a plot that is redrawn when its width changes, so that its text is not scaled.
 * `createMarks(toPixelX, toPixelY, rightPx)` returns the SVG elements of the data.
 */
function createPlot({ xValues, yValues, xTitle, yTitle, minYStep, createMarks }) {
  const svgElement = createSvg("svg", { class: "plot", role: "img", "aria-label": `${yTitle} against ${xTitle}` });
  const drawPlot = (width) => {
    const { left, top } = PLOT_MARGINS_PX;
    const [right, bottom] = [width - PLOT_MARGINS_PX.right, PLOT_HEIGHT_PX - PLOT_MARGINS_PX.bottom];
    const [xAxis, yAxis] = [computeAxis(xValues, left, right), computeAxis(yValues, bottom, top, minYStep)];
    const createXTick = (tick) =>
      createSvg("text", { x: xAxis.toPixel(tick), y: bottom + 17, "text-anchor": "middle" }, formatTick(tick));
    const createYTick = (tick) => {
      const y = yAxis.toPixel(tick);
      return [
        createSvg("line", { class: tick ? "grid" : "axis-line", x1: left, x2: right, y1: y, y2: y }),
        createSvg("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, formatTick(tick)),
      ];
    };
    const yTitleTransform = `translate(11 ${(top + bottom) / 2}) rotate(-90)`;
    setChildren(
      svgElement,
      yAxis.ticks.map(createYTick),
      xAxis.ticks.map(createXTick),
      createSvg("text", { x: (left + right) / 2, y: PLOT_HEIGHT_PX - 4, "text-anchor": "middle" }, xTitle),
      createSvg("text", { transform: yTitleTransform, "text-anchor": "middle" }, yTitle),
      createMarks(xAxis.toPixel, yAxis.toPixel, right),
    );
  };
  new ResizeObserver(([{ contentRect }]) => contentRect.width > 0 && drawPlot(contentRect.width)).observe(svgElement);
  return svgElement;
}

/** `points` are {item, x, y, className}; a click opens the item. `referenceLines` are {y, label, isDashed}. */
function createScatterPlot(points, referenceLines, xTitle, yTitle) {
  const items = points.map(({ item }) => item);
  const radiusPx = points.length > 300 ? 3 : 4.5;
  const createMarks = (toPixelX, toPixelY, rightPx) => [
    points.map(({ item, x, y, className }) => {
      const onclick = () => openDetail(item, items);
      const attributes = { class: className, cx: toPixelX(x), cy: toPixelY(y), r: radiusPx, onclick };
      return createSvg("circle", attributes, createSvg("title", {}, item.id));
    }),
    referenceLines.map(({ y, label, isDashed }) => {
      const yPx = toPixelY(y);
      const lineClass = `reference-line ${isDashed ? "dashed" : ""}`;
      return [
        createSvg("line", { class: lineClass, x1: PLOT_MARGINS_PX.left, x2: rightPx, y1: yPx, y2: yPx }),
        label && createSvg("text", { class: "reference-line", x: rightPx, y: yPx - 4, "text-anchor": "end" }, label),
      ];
    }),
  ];
  const xValues = [0, ...points.map(({ x }) => x)];
  const yValues = [0, ...[...points, ...referenceLines].map(({ y }) => 1.08 * y)];
  return createPlot({ xValues, yValues, xTitle, yTitle, createMarks });
}

/** Return the counts in the order of `SPLITS`. */
const listSplitCounts = (countsBySplit) => SPLITS.map((split) => countsBySplit[split] ?? 0);

function createHistogram({ bin_cm3, bins }) {
  const createMarks = (toPixelX, toPixelY) =>
    bins.map((countsBySplit, binIndex) => {
      const [start, end] = [binIndex, binIndex + 1].map((edgeIndex) => removeRoundingError(edgeIndex * bin_cm3));
      let cumulativeCount = 0;
      return listSplitCounts(countsBySplit).map((count, splitIndex) => {
        cumulativeCount += count;
        const attributes = {
          x: toPixelX(start) + 0.5,
          y: toPixelY(cumulativeCount),
          width: toPixelX(end) - toPixelX(start) - 1,
          height: toPixelY(0) - toPixelY(count),
          fill: `var(--${SPLITS[splitIndex]})`,
        };
        const title = createSvg("title", {}, `${start} to ${end} cm³: ${count} in ${SPLITS[splitIndex]}`);
        return count > 0 && createSvg("rect", attributes, title);
      });
    });
  return createPlot({
    xValues: [0, bins.length * bin_cm3],
    yValues: [0, ...bins.map((countsBySplit) => computeSum(listSplitCounts(countsBySplit)))],
    xTitle: "Food volume, cm³",
    yTitle: "Items",
    minYStep: 1,
    createMarks,
  });
}

/** Return a stacked bar of the splits, whose full width represents `maxCount` items. */
function createSplitBar(countsBySplit, maxCount) {
  const createSegment = (count, splitIndex) =>
    createHtml("i", { style: `width: ${(100 * count) / maxCount}%; background: var(--${SPLITS[splitIndex]})` });
  return createHtml("span", { class: "stacked-bar" }, listSplitCounts(countsBySplit).map(createSegment));
}

function createTable(headings, rows) {
  const createHeading = (heading) => createHtml("th", {}, heading);
  const createCell = (cell) => createHtml("td", {}, cell);
  const createRow = (cells) => createHtml("tr", {}, cells.map(createCell));
  const head = createHtml("thead", {}, createHtml("tr", {}, headings.map(createHeading)));
  const body = createHtml("tbody", {}, rows.map(createRow));
  return createHtml("div", { class: "scrollable" }, createHtml("table", {}, head, body));
}

/** Each of `statistics` is [name, value, optional secondary value]. */
function createStatisticList(statistics) {
  const createStatistic = ([name, value, secondaryValue]) =>
    createHtml(
      "div",
      {},
      createHtml("dt", {}, name),
      createHtml("dd", {}, value),
      secondaryValue && createHtml("dd", { class: "muted" }, secondaryValue),
    );
  return createHtml("dl", { class: "statistics" }, statistics.map(createStatistic));
}

const createPanel = (id, title, ...children) =>
  createHtml("article", { id, class: "panel" }, createHtml("h2", {}, title), children);
