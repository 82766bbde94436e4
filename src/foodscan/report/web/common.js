// The report data, and DOM and formatting helpers. Text is inserted only as text nodes, so it is never parsed as HTML.
"use strict";

const getElement = (id) => document.getElementById(id);
const report = JSON.parse(getElement("data").textContent);
const itemsById = new Map(report.items.map((item) => [item.id, item]));
const SPLITS = ["train", "val", "test"];

/** Set the attributes, `on…` listeners and children of `element`. Null and false values are omitted. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return setChildren(element, ...children);
}

/** Replace the children of `element`. Nested arrays are flattened, and null and false values are omitted. */
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Return `message` as nodes, with each span between backticks in a code element. */
const formatMessage = (message) =>
  message.split("`").map((part, index) => (index % 2 ? createHtml("code", {}, part) : part));
const createBadge = (status, label = status) => createHtml("span", { class: `badge ${status}` }, label);
const createNote = (status, ...children) => createHtml("p", { class: `note ${status}` }, children);
const createPlaceholder = (message) => createHtml("p", { class: "placeholder" }, formatMessage(message));
const createHelpText = (message) => createHtml("p", { class: "muted" }, formatMessage(message));
/** Return a legend entry, in the colour of the CSS variable `name`. */
const createSwatch = (name) =>
  createHtml("span", {}, createHtml("i", { class: "swatch", style: `background: var(--${name})` }), name);

/** Return mutually exclusive toggle buttons. Each of `options` is [value, ...label]. */
function createToggleButtons(options, selectedValue, onSelect) {
  const buttons = options.map(([value, ...label]) => {
    const onclick = (event) => {
      for (const button of buttons) button.ariaPressed = button === event.currentTarget;
      onSelect(value);
    };
    return createHtml("button", { value, "aria-pressed": String(value === selectedValue), onclick }, label);
  });
  return buttons;
}

const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const formatQuantity = (value, unit, decimals = 1) =>
  value == null ? null : `${value.toFixed(decimals)}\u00a0${unit}`;

function formatSigned(value, decimals = 1) {
  const magnitude = Math.abs(value).toFixed(decimals);
  return Number(magnitude) === 0 ? magnitude : `${value < 0 ? "−" : "+"}${magnitude}`;
}

const computeSum = (values) => values.reduce((sum, value) => sum + value, 0);
/** Return [min, max]. */
const computeExtent = (values) =>
  values.reduce(([min, max], value) => [Math.min(min, value), Math.max(max, value)], [Infinity, -Infinity]);

/** Return the smallest step of 1, 2 or 5 times a power of ten that is at least `minStep`. */
function roundUpStep(minStep) {
  const decade = 10 ** Math.floor(Math.log10(minStep));
  return decade * [1, 2, 5, 10].find((factor) => decade * factor >= minStep * (1 - 1e-9));
}

const isTextInput = (event) => event.target.matches("input[type=search], select");
const isShortcut = (event) => !(event.ctrlKey || event.metaKey || event.altKey || isTextInput(event));
