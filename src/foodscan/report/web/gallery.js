// The gallery of cards: filtering, sorting and keyboard navigation.
"use strict";

const STATUSES = ["review", "failed", "ok", "accepted", "excluded"];
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;
// Both comparators sort items with a missing key last.
const makeDescendingComparator = (getKey) => (first, second) => (getKey(second) ?? -1e30) - (getKey(first) ?? -1e30);
const makeTextComparator = (getKey) => (first, second) =>
  !getKey(first) - !getKey(second) || compareNames(getKey(first), getKey(second));
/** `report.items` is sorted by review priority, and the sort is stable, so ties keep that order. */
const SORT_ORDERS = {
  "Review priority": () => 0,
  Name: makeTextComparator((item) => item.id),
  "Largest first": makeDescendingComparator((item) => item.food_volume_cm3),
  "Smallest first": makeDescendingComparator((item) => item.food_volume_cm3 && -item.food_volume_cm3),
  "Most uncertain first": makeDescendingComparator(
    (item) => item.food_volume_cm3 && item.uncertainty_cm3 / item.food_volume_cm3,
  ),
  "Largest fit error first": makeDescendingComparator((item) => item.fit_rms_mm),
  Category: makeTextComparator((item) => item.category),
  Plate: makeTextComparator((item) => item.plate),
};

const cardsByItem = new Map();
const galleryState = { statusFilter: "all", visibleItems: [] };

const normaliseSearchText = (text) => text.normalize("NFKC").toLowerCase();

function getSearchText(item) {
  const { id, kind, plate, category, group, note, columns } = item;
  return (item.searchText ??= normaliseSearchText(
    [id, kind, plate, category, group, note, ...columns.flat()].join(" "),
  ));
}

/** Return a plate's diameter, or an item's volume and uncertainty. */
function formatMeasurement(item) {
  if (item.kind === "plate") return formatQuantity(item.rim_radius_mm && 2 * item.rim_radius_mm, "mm diameter", 0);
  if (item.food_volume_cm3 == null) return "No volume";
  const uncertainty = item.uncertainty_cm3 ? ` ± ${item.uncertainty_cm3.toFixed(1)}` : "";
  return `${item.food_volume_cm3.toFixed(1)}${uncertainty} cm³`;
}

function formatSubtitle(item) {
  if (item.kind === "plate") return formatCount(report.items.filter(({ plate }) => plate === item.id).length, "meal");
  return [item.category, item.plate, item.split].filter(Boolean).join(" · ");
}

/** `getSiblings` returns the items that the detail dialog steps through. */
function createCard(item, getSiblings) {
  const thumbnail = item.preview
    ? createHtml("img", { class: "thumbnail", loading: "lazy", src: item.preview.thumbnail, alt: "" })
    : createHtml("span", { class: "thumbnail" }, "No preview");
  const reason = item.status === "ok" || item.status === "accepted" ? item.density_warning : item.note;
  const caption = [
    createHtml("span", { class: "name", dir: "auto", title: item.id }, item.id),
    createHtml("span", { class: "row" }, createHtml("span", {}, formatMeasurement(item)), createStatusBadge(item)),
    createHtml("span", { class: "subtitle muted" }, formatSubtitle(item)),
    reason && createHtml("span", { class: "reason muted" }, reason.replaceAll("`", "")),
  ];
  const attributes = { class: `card ${item.status}`, tabindex: -1, onclick: () => openDetail(item, getSiblings()) };
  return createHtml("button", attributes, thumbnail, createHtml("span", { class: "caption" }, caption));
}

function renderGallery() {
  const searchTerms = normaliseSearchText(getElement("search").value).split(/\s+/);
  const splitFilter = getElement("split-filter").value;
  galleryState.visibleItems = report.items
    .filter((item) => ["all", item.status].includes(galleryState.statusFilter))
    .filter((item) => ["", item.split].includes(splitFilter))
    .filter((item) => searchTerms.every((term) => getSearchText(item).includes(term)))
    .sort(SORT_ORDERS[getElement("sort-order").value]);
  const [visibleCount, totalCount] = [galleryState.visibleItems.length, report.items.length];
  const emptyMessage = totalCount
    ? "No item matches the filters."
    : "No dishes or foods yet. Add scans, and run `foodscan process`.";
  renderCards(getElement("gallery"), galleryState.visibleItems, emptyMessage);
  const count =
    visibleCount === totalCount ? formatCount(totalCount, "item") : `${visibleCount} of ${totalCount} items`;
  setChildren(getElement("result-count"), visibleCount > 0 && `${count}. Click one, or use the arrow keys and Enter.`);
}

function renderCards(grid, items, emptyMessage) {
  setChildren(grid, items.length ? items.map((item) => cardsByItem.get(item)) : createPlaceholder(emptyMessage));
  if (items.length) setTabStop(cardsByItem.get(items[0]));
}

/** Roving tabindex: `card` becomes the only tab stop in its grid. */
function setTabStop(card) {
  for (const sibling of card.parentNode.querySelectorAll("[tabindex='0']")) sibling.tabIndex = -1;
  card.tabIndex = 0;
}

function handleGalleryKey(event) {
  const grid = document.querySelector("#items:not([hidden]) #gallery, #plates:not([hidden])");
  const isEnteringGrid = event.target === document.body && event.key === "ArrowRight";
  if (!grid || !(grid.contains(event.target) || isEnteringGrid)) return;
  const columnCount = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const index = [...grid.children].indexOf(event.target);
  const targetIndices = {
    ArrowLeft: index - 1,
    ArrowRight: index + 1,
    ArrowUp: index - columnCount,
    ArrowDown: index + columnCount,
    Home: 0,
    End: grid.children.length - 1,
  };
  const targetCard = grid.children[targetIndices[event.key]];
  if (!targetCard || !isShortcut(event)) return;
  event.preventDefault();
  targetCard.focus();
}

function initialiseToolbar() {
  const countItems = (status) => report.items.filter((item) => status === "all" || item.status === status).length;
  const statusOptions = ["all", ...STATUSES.filter(countItems)].map((status) => [
    status,
    status,
    createHtml("span", { class: "count" }, countItems(status)),
  ]);
  const selectStatus = (status) => {
    galleryState.statusFilter = status;
    renderGallery();
  };
  setChildren(getElement("status-filter"), createToggleButtons(statusOptions, "all", selectStatus));

  if (report.agreement) {
    const getRelativeError = (item) => item.difference && Math.abs(item.difference.percent);
    SORT_ORDERS["Furthest from reference"] = makeDescendingComparator(getRelativeError);
  }
  const sortOptions = Object.keys(SORT_ORDERS).map((name) => createHtml("option", {}, name));
  setChildren(getElement("sort-order"), sortOptions);

  getElement("search").oninput = renderGallery;
  getElement("split-filter").onchange = getElement("sort-order").onchange = renderGallery;
  document.querySelector(".toolbar").hidden = !report.items.length;
}

function initialiseGallery() {
  const addCard = (item, getSiblings) => cardsByItem.set(item, createCard(item, getSiblings));
  for (const item of report.items) addCard(item, () => galleryState.visibleItems);
  for (const plate of report.plates) addCard(plate, () => report.plates);
  initialiseToolbar();
  renderGallery();
  renderCards(getElement("plates"), report.plates, "This dataset has no plates.");

  let previouslyPendingItems = [];
  document.addEventListener("decisionchange", () => {
    for (const item of new Set([...previouslyPendingItems, ...pendingDecisions.keys()])) {
      cardsByItem.get(item).querySelector(".badge").replaceWith(createStatusBadge(item));
    }
    previouslyPendingItems = [...pendingDecisions.keys()];
  });
  document.addEventListener("keydown", handleGalleryKey);
  document.addEventListener("focusin", ({ target }) => target.matches(".card") && setTabStop(target));
}
