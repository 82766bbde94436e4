// Decisions that are not in scans.csv yet. They stay in localStorage until `foodscan process` has applied them.
"use strict";

const STORAGE_KEY = `foodscan decisions ${location.pathname}`;
const PENDING_LABELS = { accepted: "to accept", excluded: "to exclude", "": "to undo" };
/** The new decision of each modified item: "accepted", "excluded", or "" to clear the stored one. */
const pendingDecisions = new Map();

const getDecision = (item) => pendingDecisions.get(item) ?? item.decision ?? "";
const getManifest = (item) => report.manifests[item.manifest_index];
/** A pending decision is discarded when this state differs from the one that the user reviewed. */
const serialiseItemState = (item) => JSON.stringify([item.decision, item.food_volume_cm3]);

function setDecision(item, decision) {
  loadDecisions(); // Another tab may have changed them.
  if (decision === (item.decision ?? "")) pendingDecisions.delete(item);
  else pendingDecisions.set(item, decision);
  saveDecisions();
  renderPendingDecisions();
}

function saveDecisions() {
  const entries = [...pendingDecisions].map(([item, decision]) => [item.id, serialiseItemState(item), decision]);
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(entries));
  } catch {
    // localStorage is disabled or full, so closing the page would lose the decisions. Ask for confirmation.
    window.onbeforeunload = () => pendingDecisions.size > 0 || undefined;
  }
}

function loadDecisions() {
  try {
    const entries = JSON.parse(localStorage.getItem(STORAGE_KEY));
    const hasSaveFailed = Boolean(window.onbeforeunload);
    if (!entries || hasSaveFailed) return;
    pendingDecisions.clear();
    for (const [id, state, decision] of entries) {
      const item = itemsById.get(id);
      if (item?.decisions.length && serialiseItemState(item) === state) pendingDecisions.set(item, decision);
    }
  } catch {
    // localStorage is disabled.
  }
}

/** Return a badge with the item's pending decision, or else its status. */
function createStatusBadge(item) {
  const decision = pendingDecisions.get(item);
  if (decision === undefined) return createBadge(item.status);
  return createBadge(decision || "review", PENDING_LABELS[decision]);
}

function renderPendingDecisions() {
  const manifests = [...new Set([...pendingDecisions.keys()].map(getManifest))];
  getElement("pending").hidden = pendingDecisions.size === 0;
  setChildren(getElement("pending-count"), `${formatCount(pendingDecisions.size, "decision")} to apply.`);
  const help = manifests.every((manifest) => manifest.is_complete)
    ? "Save the download in its scan directory, and run `foodscan process`. The download contains all of scans.csv " +
      "as of the last run. If you have edited scans.csv since, run the command and reload this page first."
    : "This dataset has no copy of your scans.csv. Copy the downloaded values into the `decision` column of " +
      "scans.csv, or run `foodscan process` and reload this page to download the complete table.";
  setChildren(getElement("pending-help"), formatMessage(help));
  setChildren(getElement("download"), manifests.map(createDownloadButton));
  document.dispatchEvent(new Event("decisionchange"));
}

/** Return the button that downloads one scan directory's table. It names the directory if the dataset has several. */
function createDownloadButton(manifest) {
  const label = `Download ${manifest.file_name}${manifest.directory_name && ` for ${manifest.directory_name}`}`;
  const button = createHtml("button", { class: "primary" }, label);
  button.onclick = () => downloadDecisions(manifest);
  return button;
}

/** Return the user's table as CSV, with its pending decisions. report/manifest_copy.py has escaped its formulas. */
function serialiseManifest(manifest) {
  const { delimiter, id_column, decision_column, width } = manifest;
  const rows = manifest.rows.map((cells) => [...cells]);
  for (const [item, decision] of pendingDecisions) {
    if (getManifest(item) !== manifest) continue;
    const itemRows = item.row_indices.map((index) => rows[index]);
    if (!itemRows.length) {
      itemRows.push(Object.assign(Array(width), { [id_column]: item.id_cell }));
      rows.push(itemRows[0]);
    }
    for (const cells of itemRows) cells[decision_column] = decision;
  }
  const quoteCell = (cell = "") =>
    /["\r\n]/.test(cell) || cell.includes(delimiter) ? `"${cell.replaceAll('"', '""')}"` : cell;
  const text = rows.map((cells) => `${Array.from(cells, quoteCell).join(delimiter)}\r\n`).join("");
  // Excel decodes a file as UTF-8 only if it starts with a byte-order mark.
  return /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text;
}

function downloadDecisions(manifest) {
  loadDecisions();
  const href = URL.createObjectURL(new Blob([serialiseManifest(manifest)], { type: "text/csv" }));
  createHtml("a", { href, download: manifest.file_name }).click();
}

function initialiseDecisions() {
  const refreshDecisions = () => {
    loadDecisions();
    renderPendingDecisions();
  };
  addEventListener("storage", refreshDecisions);
  refreshDecisions();
  saveDecisions(); // Removes the entries that have been applied.
}
