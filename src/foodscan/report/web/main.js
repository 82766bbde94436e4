// The entry point: renders the header and the tabs, and initialises the other scripts.
"use strict";

const TAB_TITLES = { items: "Items", volumes: "Volumes", checks: "Checks", plates: "Plates" };

function formatSummary() {
  if (!report.items.length) return "No dishes or foods yet.";
  const countItems = (...statuses) => report.items.filter(({ status }) => statuses.includes(status)).length;
  const clauses = [`${countItems("ok", "accepted")} of ${formatCount(report.items.length, "item")} ready to use`];
  for (const [status, label] of Object.entries({ review: "to review", failed: "failed", excluded: "excluded" })) {
    if (countItems(status)) clauses.push(`${countItems(status)} ${label}`);
  }
  return `${clauses.join(", ")}.`;
}

/** The name comes from the URL, so that the content of report.html does not depend on the dataset's location. */
function getDirectoryName() {
  try {
    return decodeURIComponent(location.pathname.split("/").at(-2));
  } catch {
    return ""; // The name is not valid UTF-8.
  }
}

function initialiseHeader() {
  const datasetName = getDirectoryName() || "Dataset";
  document.title = `${datasetName} · foodscan report`;
  setChildren(getElement("title"), datasetName);
  setChildren(getElement("summary"), formatSummary());
  const calibrationAlerts = report.failed_calibrations.map(([id, message]) =>
    createNote("failed", `Calibration ${id} failed. `, formatMessage(message)),
  );
  const plateAlerts = report.plates
    .filter(({ status }) => status === "failed")
    .map((plate) => createNote("failed", "Plate ", createItemLink(plate), " failed. ", formatMessage(plate.note)));
  setChildren(getElement("alerts"), calibrationAlerts, plateAlerts);
}

function showSelectedTab() {
  const selectedId = Object.keys(TAB_TITLES).find((id) => location.hash === `#/${id}`) ?? "items";
  Object.keys(TAB_TITLES).forEach((id, index) => {
    getElement(id).hidden = id !== selectedId;
    getElement("tabs").children[index].ariaCurrent = id === selectedId ? "page" : null;
  });
}

function initialiseTabs() {
  const warningCounts = {
    checks: report.items.filter((item) => item.density_warning).length,
    plates: report.plates.filter(({ status }) => status === "review" || status === "failed").length,
  };
  const createTab = ([id, title]) =>
    createHtml("a", { href: `#/${id}` }, title, warningCounts[id] > 0 && createBadge("review", warningCounts[id]));
  setChildren(getElement("tabs"), Object.entries(TAB_TITLES).map(createTab));
  addEventListener("hashchange", showSelectedTab);
  showSelectedTab();
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || !isShortcut(event) || getElement("detail").open || getElement("items").hidden) return;
    event.preventDefault();
    getElement("search").focus();
  });
}

for (const difference of report.agreement?.differences ?? []) itemsById.get(difference.id).difference = difference;
initialiseHeader();
initialiseTabs();
initialiseGallery();
initialisePanels();
initialiseMeshPanel();
initialiseDetail();
initialiseDecisions();
