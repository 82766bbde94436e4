// The detail dialog's 3D view and cross-section, and their controls.
"use strict";

/** Each display mode gives the colour mode of its layers. It is available if the item has all of those layers. */
const DISPLAY_MODES = [
  {
    name: "Scan",
    colourModes: { scan: "vertex" },
    help: "The scanned surface, without the table. Drag to rotate; click, then scroll to zoom.",
  },
  {
    name: "Food on plate",
    colourModes: { plate: "solid", food: "vertex" },
    help: "The plate is blue-grey. Everything else is measured as food.",
  },
  { name: "Dish", colourModes: { dish: "vertex" }, help: "The watertight mesh of the complete dish." },
  {
    name: "Food",
    colourModes: { food: "vertex" },
    help: "The watertight mesh whose volume is reported. Rotate it to inspect the underside.",
  },
  {
    name: "Plate",
    colourModes: { plate: "vertex" },
    help: "The watertight mesh of the empty plate. The underside is extrapolated.",
  },
  { name: "Fit error", colourModes: { scan: "residual" } },
];
const DEFAULT_MODE_ORDER = ["Food on plate", "Food", "Scan", "Dish", "Plate"];
const meshPanelState = { viewer: null, item: null, layers: null, bounds: null, pivot: null, selectedMode: null };

async function loadMeshPanel(item) {
  meshPanelState.item = item;
  if (!item.preview) return showMeshPlaceholder(item.preview_error ?? "There is no mesh to display.");
  getElement("mesh-panel").ariaBusy = true;
  const layers = await loadPreview(item.preview).catch(() => null);
  if (meshPanelState.item !== item) return; // Another item was opened during the load.
  if (!layers) {
    return showMeshPlaceholder(
      "The meshes failed to load. Open this page from its dataset directory, or run `foodscan report` again.",
    );
  }

  const viewer = (meshPanelState.viewer ??= new Viewer(getElement("viewer")));
  const bounds = computeBounds(Object.values(layers));
  const pivot = layers.food ? findSectionPivot(layers.food) : bounds.centre;
  Object.assign(meshPanelState, { layers, bounds, pivot });
  viewer.resetScene(bounds);
  getElement("mesh-views").hidden = false;
  getElement("mesh-placeholder").hidden = true;
  for (const id of ["viewer", "modes", "mode-help"]) getElement(id).hidden = !viewer.gl;
  getElement("no-webgl").hidden = Boolean(viewer.gl);
  setChildren(getElement("cross-section-legend"), Object.keys(layers).map(createSwatch));
  getElement("plane-offset").value = getElement("plane-angle").value = 0;
  renderModeButtons();
  updateCrossSection();
  getElement("mesh-panel").ariaBusy = false;
}

function showMeshPlaceholder(message) {
  meshPanelState.layers = null;
  getElement("mesh-views").hidden = true;
  setChildren(getElement("modes"));
  setChildren(getElement("mesh-placeholder"), formatMessage(message)).hidden = false;
  getElement("mesh-panel").ariaBusy = false;
}

function renderModeButtons() {
  const { layers, selectedMode } = meshPanelState;
  const hasLayer = ([name, colourMode]) => layers[name] && (colourMode !== "residual" || layers[name].residuals_mm);
  const availableModes = DISPLAY_MODES.filter(({ colourModes }) => Object.entries(colourModes).every(hasLayer));
  const availableNames = availableModes.map(({ name }) => name);
  const initialName = [selectedMode, ...DEFAULT_MODE_ORDER].find((name) => availableNames.includes(name));
  const options = availableNames.map((name, index) => [name, name, createHtml("kbd", {}, index + 1)]);
  const selectMode = (name) => {
    meshPanelState.selectedMode = name;
    applyDisplayMode(name);
  };
  setChildren(getElement("modes"), createToggleButtons(options, initialName, selectMode));
  applyDisplayMode(initialName);
}

function applyDisplayMode(modeName) {
  const { viewer, layers } = meshPanelState;
  const { colourModes, help } = DISPLAY_MODES.find(({ name }) => name === modeName);
  viewer.setVisibleLayers(Object.entries(colourModes).map(([name, colourMode]) => [layers[name], colourMode]));
  getElement("viewer").classList.toggle("residuals", colourModes.scan === "residual");
  setChildren(getElement("mode-help"), help ?? createResidualLegend());
}

function createResidualLegend() {
  const style = `background: linear-gradient(to right, ${RESIDUAL_COLOURS.map((colour) => `rgb(${colour})`)})`;
  const colourBar = createHtml("i", { class: "colour-bar", style });
  return [
    createHtml("span", {}, `${RESIDUAL_RANGE_MM} mm below`, colourBar, `${RESIDUAL_RANGE_MM} mm above`),
    createHtml("span", {}, "The scan's distance from the watertight plate and food. White is a good fit."),
  ];
}

function updateCrossSection() {
  const { viewer, layers, bounds, pivot } = meshPanelState;
  if (!layers) return;
  const angleRad = (getElement("plane-angle").value * Math.PI) / 180;
  const [normalX, normalY] = [-Math.sin(angleRad), Math.cos(angleRad)];
  const projectOntoNormal = ([x, y]) => x * normalX + y * normalY;
  // An offset of 0 is the pivot, and ±1 is tangent to the bounding cylinder.
  const offset = Number(getElement("plane-offset").value);
  const pivotDistance = projectOntoNormal(pivot);
  const tangentDistance = projectOntoNormal(bounds.centre) + Math.sign(offset) * bounds.radius;
  viewer.sectionPlane = [normalX, normalY, pivotDistance + Math.abs(offset) * (tangentDistance - pivotDistance)];
  viewer.requestRender();
  drawCrossSection(getElement("cross-section"), layers, bounds, viewer.sectionPlane);
}

function initialiseMeshPanel() {
  getElement("plane-offset").oninput = getElement("plane-angle").oninput = updateCrossSection;
  new ResizeObserver(updateCrossSection).observe(getElement("cross-section"));
}
