// The detail dialog of one item: its volume, status, decision, properties and rendered views.
"use strict";

const DECISION_BUTTONS = {
  accepted: { label: "Accept", key: "a" },
  excluded: { label: "Exclude", key: "x" },
  "": { label: "Undecided", key: "u" },
};
/** By mask label: the background, the plate, and then colours that repeat for the pieces of food. */
const MASK_COLOURS = [
  [34, 40, 44],
  [143, 163, 179],
  [227, 166, 92],
  [104, 168, 120],
  [196, 96, 88],
  [150, 118, 180],
];
const FIRST_FOOD_LABEL = 2;
const detailState = { item: null, siblings: [], imageLayer: "rgb" };

/** Open the dialog on `item`. The previous and next buttons step through `siblings`. */
function openDetail(item, siblings = [item]) {
  Object.assign(detailState, { item, siblings });
  const index = siblings.indexOf(item);
  setChildren(getElement("detail-name"), item.id);
  setChildren(getElement("detail-index"), siblings.length > 1 && `${index + 1} of ${siblings.length}`);
  getElement("previous").disabled = index === 0;
  getElement("next").disabled = index === siblings.length - 1;
  renderItemStatus();
  const createProperty = ([name, value]) => [createHtml("dt", {}, name), createHtml("dd", {}, value)];
  setChildren(getElement("properties"), listProperties(item).map(createProperty));
  renderViewGrid();
  if (!getElement("detail").open) getElement("detail").showModal();
  getElement("detail-name").focus();
  loadMeshPanel(item);
}

const createItemLink = (item, siblings, label = item.id) =>
  createHtml("button", { class: "link", dir: "auto", onclick: () => openDetail(item, siblings) }, label);

function renderItemStatus() {
  const { item } = detailState;
  const hadFocus = getElement("item-status").contains(document.activeElement);
  const options = item.decisions.map((decision) => {
    const { label, key } = DECISION_BUTTONS[decision];
    return [decision, label, createHtml("kbd", {}, key.toUpperCase())];
  });
  const buttons = createToggleButtons(options, getDecision(item), (decision) => setDecision(item, decision));
  setChildren(
    getElement("item-status"),
    createHtml("p", {}, createHtml("span", { class: "volume" }, formatMeasurement(item)), createStatusBadge(item)),
    item.note ? createNote(item.status, formatMessage(item.note)) : null,
    item.density_warning && createNote("review", formatMessage(item.density_warning)),
    buttons.length > 0 &&
      createHtml("div", { id: "decisions", class: "button-group", role: "group", "aria-label": "Decision" }, buttons),
    pendingDecisions.has(item) &&
      createHelpText("The decision is pending. When you have finished, close this dialog and download your decisions."),
  );
  if (hadFocus) buttons.find((button) => button.ariaPressed === "true")?.focus();
}

/** Return [name, value] for each property that the item has. */
function listProperties(item) {
  const { difference, piece_volumes_cm3 } = item;
  const plate = report.plates.find(({ id }) => id === item.plate);
  const groupIds = report.repeatability?.meals.find(({ ids }) => ids.includes(item.id))?.ids ?? [];
  const otherScanLinks = groupIds.filter((id) => id !== item.id).map((id) => createItemLink(itemsById.get(id)));
  const pieceVolumes = piece_volumes_cm3.map((volume) => volume.toFixed(1));
  const properties = [
    ["Category", item.category],
    ["Plate", plate ? createItemLink(plate) : item.plate],
    ["Split", item.kind === "plate" ? null : item.split],
    ["Group", item.group],
    ["Other scans", otherScanLinks.length ? otherScanLinks : null],
    ["Fit error", formatQuantity(item.fit_rms_mm, "mm RMS", 2)],
    ["Pieces", pieceVolumes.length > 1 ? `${pieceVolumes.join(" + ")} cm³` : null],
    ["Alpha-shape volume", formatQuantity(item.alpha_volume_cm3, "cm³")],
    ["Reference", formatQuantity(item.reference_volume_cm3, "cm³")],
    ["Difference", difference && `${formatSigned(difference.cm3)} cm³, ${formatSigned(difference.percent)} %`],
    ["Mass", formatQuantity(item.mass_g, "g")],
    ["Density", formatQuantity(item.density_g_cm3, "g/cm³", 2)],
    ["Calibration", item.calibration && `${item.calibration}, × ${item.scale_factor.toFixed(4)}`],
    ["Source", item.source],
    ...item.columns,
  ];
  return properties.filter(([, value]) => value != null);
}

function renderViewGrid() {
  const { views, kind, food_volume_cm3, status } = detailState.item;
  if (!views) {
    const isRenderable = kind !== "plate" && food_volume_cm3 != null && !["excluded", "failed"].includes(status);
    const help = isRenderable && createHelpText("No rendered views yet. Run `foodscan render` to generate them.");
    return setChildren(getElement("renders"), help);
  }
  const grid = createHtml("div", { class: "views" });
  const showLayer = (layer) => {
    const createImage = (viewName) => {
      const [src, title] = [`${views.directory}/${viewName}.${layer}.png`, `View ${viewName}`];
      const image = createHtml("img", { class: layer, loading: "lazy", src, alt: title, title });
      return layer === "rgb" ? createHtml("a", { href: src, target: "_blank" }, image) : image;
    };
    setChildren(grid, views.names.map(createImage));
  };
  const selectLayer = (layer) => {
    detailState.imageLayer = layer;
    showLayer(layer);
  };
  const initialLayer = views.has_rgb ? detailState.imageLayer : "mask";
  const options = [...(views.has_rgb ? [["rgb", "RGB"]] : []), ["mask", "Masks"]];
  setChildren(
    getElement("renders"),
    createHtml("h3", {}, formatCount(views.names.length, "rendered view")),
    createHtml("div", { class: "button-group" }, createToggleButtons(options, initialLayer, selectLayer)),
    grid,
  );
  showLayer(initialLayer);
}

function openSibling(indexOffset) {
  const { item, siblings } = detailState;
  const sibling = siblings[siblings.indexOf(item) + indexOffset];
  if (sibling) openDetail(sibling, siblings);
}

function handleDetailKey(event) {
  if (!getElement("detail").open || !isShortcut(event) || event.defaultPrevented) return;
  const key = event.key.toLowerCase();
  const arrowOffsets = event.target.matches("input") ? {} : { arrowleft: -1, arrowright: 1 };
  const indexOffset = { ...arrowOffsets, k: -1, j: 1 }[key];
  const decision = detailState.item.decisions.find((candidate) => DECISION_BUTTONS[candidate].key === key);
  if (indexOffset) openSibling(indexOffset);
  else if (decision !== undefined) setDecision(detailState.item, decision);
  else if (/^[1-9]$/.test(key)) getElement("modes").children[key - 1]?.click();
  else return;
  event.preventDefault();
}

/** Fill in the lookup tables of the SVG filter that colours mask images. */
function initialiseMaskFilter() {
  const foodColours = MASK_COLOURS.slice(FIRST_FOOD_LABEL);
  const palette = Array.from(
    { length: 256 },
    (_, label) => MASK_COLOURS[label] ?? foodColours[(label - FIRST_FOOD_LABEL) % foodColours.length],
  );
  document.querySelectorAll("#mask-colours [type]").forEach((transferFunction, channel) => {
    transferFunction.setAttribute("tableValues", palette.map((colour) => colour[channel] / 255).join(" "));
  });
}

function initialiseDetail() {
  const dialog = getElement("detail");
  getElement("previous").onclick = () => openSibling(-1);
  getElement("next").onclick = () => openSibling(1);
  getElement("close").onclick = () => dialog.close();
  dialog.onpointerdown = ({ target, clientX, clientY }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    const isOnBackdrop = target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom);
    if (isOnBackdrop) dialog.close();
  };
  dialog.onclose = () => cardsByItem.get(detailState.item).focus();
  document.addEventListener("keydown", handleDetailKey);
  document.addEventListener("decisionchange", () => dialog.open && renderItemStatus());
  initialiseMaskFilter();
}
