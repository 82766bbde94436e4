// The dataset-level panels: volumes and splits, and the checks against the user's reference measurements.
"use strict";

// Limits of agreement from fewer meals than this have a large sampling error.
const MIN_RELIABLE_MEAL_COUNT = 20;
const AGREEMENT_UNITS = { cm3: "cm³", percent: "%" };

function createVolumePanels() {
  const { histogram } = report;
  if (!histogram) return createPlaceholder("There is nothing to plot until an item is `ok` or `accepted`.");
  const counts = SPLITS.map((split) => computeSum(histogram.bins.map((bin) => bin[split] ?? 0)));
  const formatPercentage = (count) => `${((100 * count) / computeSum(counts)).toFixed(0)} %`;
  const splitSummary = createStatisticList(
    SPLITS.map((split, index) => [createSwatch(split), counts[index], formatPercentage(counts[index])]),
  );
  const help = "Only `ok` and `accepted` items are counted, because only they are used for training and export.";
  return [
    createPanel("histogram", "Volumes", splitSummary, createHistogram(histogram), createHelpText(help)),
    createSplitPanel("Category", report.splits_by_category),
    createSplitPanel("Plate", report.splits_by_plate),
  ];
}

/** `rows` are [name, counts by split], sorted by decreasing total. */
function createSplitPanel(heading, rows) {
  if (rows.every(([name]) => name == null)) return null;
  const maxCount = computeSum(listSplitCounts(rows[0][1]));
  const createCells = ([name, countsBySplit]) => [
    name ?? createHtml("span", { class: "muted" }, "none"),
    createSplitBar(countsBySplit, maxCount),
    ...listSplitCounts(countsBySplit),
  ];
  const table = createTable([heading, "", ...SPLITS], rows.map(createCells));
  return createPanel(null, `Splits by ${heading.toLowerCase()}`, table);
}

/** `unitKey` is a key of `AGREEMENT_UNITS`. */
function createBlandAltmanPlot(unitKey) {
  const limits = report.agreement[unitKey] ?? {};
  const referenceLines = ["upper", "bias", "lower"]
    .filter((name) => limits[name] != null)
    .map((name) => ({
      y: limits[name],
      isDashed: name !== "bias",
      label: `${name === "bias" ? "bias" : "limit"} ${formatSigned(limits[name])}`,
    }));
  const points = report.agreement.differences.map((difference) => ({
    item: itemsById.get(difference.id),
    x: difference.mean_cm3,
    y: difference[unitKey],
    className: !difference.is_included && "omitted",
  }));
  const yTitle = `foodscan − reference, ${AGREEMENT_UNITS[unitKey]}`;
  return createScatterPlot(points, referenceLines, "Mean of foodscan and reference, cm³", yTitle);
}

function createAgreementSummary({ scan_count, meal_count, cm3, percent }) {
  const formatLimits = ({ lower, upper }, unit) => `${formatSigned(lower)} to ${formatSigned(upper)} ${unit}`;
  const limits =
    cm3.lower == null ? ["–", "require two scans"] : [formatLimits(cm3, "cm³"), formatLimits(percent, "%")];
  return createStatisticList([
    ["Bias", `${formatSigned(cm3.bias)} cm³`, `${formatSigned(percent.bias)} %`],
    ["Limits of agreement", ...limits],
    ["Scans", scan_count, meal_count < scan_count && `of ${formatCount(meal_count, "meal")}`],
  ]);
}

function createAgreementPanel() {
  const title = "Agreement with reference volumes";
  if (!report.agreement) {
    const help =
      "Measure several meals by another method, such as water displacement, and set `reference_volume_cm3` in " +
      "scans.csv.";
    return createPanel("agreement", title, createPlaceholder(help));
  }
  const { differences, scan_count, meal_count, cm3 } = report.agreement;
  const plotContainer = createHtml("div", {}, createBlandAltmanPlot("cm3"));
  const unitOptions = Object.entries({ cm3: "cm³", percent: "% of reference" });
  const selectUnit = (unitKey) => setChildren(plotContainer, createBlandAltmanPlot(unitKey));
  const isSampleSmall = scan_count > 0 && meal_count < MIN_RELIABLE_MEAL_COUNT;
  const helpSentences = [
    "A Bland–Altman plot. The bias is the mean difference; about 95 % of differences should lie within the limits.",
    isSampleSmall && `With only ${formatCount(meal_count, "meal")}, both estimates are imprecise.`,
    scan_count < differences.length && "Hollow points are under review, and are omitted from the statistics.",
  ];
  return createPanel(
    "agreement",
    title,
    cm3 && createAgreementSummary(report.agreement),
    plotContainer,
    createHtml("div", { class: "button-group" }, createToggleButtons(unitOptions, "cm3", selectUnit)),
    createHelpText(helpSentences.filter(Boolean).join(" ")),
  );
}

function createRepeatabilityPanel() {
  if (!report.repeatability) {
    const help = "Scan a meal at least twice, and set the same `group` for its scans in scans.csv.";
    return createPanel("repeatability", "Repeatability", createPlaceholder(help));
  }
  const { meals, std_cm3, std_percent, coefficient_cm3, coefficient_percent } = report.repeatability;
  const summary = createStatisticList([
    ["Within-meal SD", formatQuantity(std_cm3, "cm³"), formatQuantity(std_percent, "%")],
    ["Repeatability coefficient", formatQuantity(coefficient_cm3, "cm³"), formatQuantity(coefficient_percent, "%")],
    ["Meals", meals.length, formatCount(computeSum(meals.map(({ ids }) => ids.length)), "scan")],
  ]);
  const createCells = (meal) => {
    const scans = meal.ids.map((id) => itemsById.get(id));
    return [
      createItemLink(scans[0], scans, meal.group),
      scans.length,
      meal.mean_cm3.toFixed(1),
      meal.std_cm3.toFixed(1),
      ((100 * meal.std_cm3) / meal.mean_cm3).toFixed(1),
    ];
  };
  const table = createTable(["Group", "Scans", "Mean, cm³", "SD, cm³", "SD, %"], meals.map(createCells));
  const help =
    "Two scans of one meal differ by less than the coefficient with 95 % probability. Meals are sorted by " +
    "decreasing relative standard deviation (SD).";
  return createPanel("repeatability", "Repeatability", summary, table, createHelpText(help));
}

function createDensityPanel() {
  const weighedItems = report.items.filter((item) => item.density_g_cm3 != null);
  if (!weighedItems.length) {
    const help = "Weigh the food without its plate, and set `mass_g` in scans.csv.";
    return createPanel("densities", "Densities", createPlaceholder(help));
  }
  const flaggedItems = weighedItems.filter((item) => item.density_warning);
  // Without clipping, one mass entered in milligrams would compress all other points onto the x axis.
  const maxPlottedDensity = 1.5 * report.max_density_g_cm3;
  const points = weighedItems.map((item) => ({
    item,
    x: item.food_volume_cm3,
    y: Math.min(item.density_g_cm3, maxPlottedDensity),
    className: item.density_warning && "flagged",
  }));
  const referenceLines = [
    { y: 1, label: "water", isDashed: true },
    { y: report.max_density_g_cm3, label: "solid sugar" },
  ];
  return createPanel(
    "densities",
    "Densities",
    createStatisticList([
      ["Weighed", weighedItems.length],
      ["Implausible", flaggedItems.length],
    ]),
    createScatterPlot(points, referenceLines, "Food volume, cm³", "Density, g/cm³"),
    weighedItems.some((item) => item.density_g_cm3 > maxPlottedDensity) &&
      createHelpText(`Densities above ${formatQuantity(maxPlottedDensity, "g/cm³")} are plotted at that value.`),
    flaggedItems.map((item) =>
      createNote("review", createItemLink(item, flaggedItems), " ", formatMessage(item.density_warning)),
    ),
  );
}

function initialisePanels() {
  setChildren(getElement("volumes"), createVolumePanels());
  setChildren(getElement("checks"), createAgreementPanel(), createRepeatabilityPanel(), createDensityPanel());
}
