// Loads and decodes an item's meshes. A file: page cannot fetch files, so they are loaded as scripts (JSONP).
"use strict";

const receivedPreviews = new Map();

/** The callback that each preview script calls. */
function receivePreview(key, encodedLayers) {
  receivedPreviews.set(key, encodedLayers);
}

/**
 * Return an item's layers by name. A layer has the flat arrays `vertices` (in metres), `colours` and `faces`.
 * The scan of a fitted item also has `residuals_mm`.
 */
async function loadPreview({ key, script }) {
  const encodedLayers = await new Promise((resolve, reject) => {
    const settlePromise = () => {
      scriptElement.remove();
      if (receivedPreviews.has(key)) resolve(receivedPreviews.get(key));
      else reject(new Error(`Failed to load ${script}`));
      receivedPreviews.delete(key);
    };
    const scriptElement = createHtml("script", { src: script, onload: settlePromise, onerror: settlePromise });
    document.head.append(scriptElement);
  });
  const layers = {};
  for (const [name, encodedArrays] of Object.entries(encodedLayers)) {
    layers[name] = {};
    for (const [field, encoded] of Object.entries(encodedArrays)) layers[name][field] = await decodeArray(encoded);
  }
  return layers;
}

/** The inverse of `_encode_array` in report/previews.py. Returns the values in row-major order. */
async function decodeArray({ column_count, offset, step, data }) {
  const binaryString = atob(data);
  const compressed = new Uint8Array(binaryString.length).map((_, index) => binaryString.charCodeAt(index));
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  // Column-major 16-bit deltas: all low bytes, then all high bytes.
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float32Array(bytes.length / 2);
  for (let column = 0, byteIndex = 0; column < column_count; column++) {
    for (let index = column, quantised = 0; index < values.length; index += column_count, byteIndex++) {
      quantised = (quantised + bytes[byteIndex] + 256 * bytes[values.length + byteIndex]) & 0xffff;
      values[index] = offset + quantised * step;
    }
  }
  return values;
}

/** Return the vertical bounding cylinder of `layers`, about the centre of their bounding box. */
function computeBounds(layers) {
  const minCorner = [Infinity, Infinity, Infinity];
  const maxCorner = [-Infinity, -Infinity, -Infinity];
  for (const { vertices } of layers) {
    vertices.forEach((value, index) => {
      minCorner[index % 3] = Math.min(minCorner[index % 3], value);
      maxCorner[index % 3] = Math.max(maxCorner[index % 3], value);
    });
  }
  const centre = minCorner.map((value, axis) => (value + maxCorner[axis]) / 2);
  let radius = 0;
  for (const { vertices } of layers) {
    for (let index = 0; index < vertices.length; index += 3) {
      radius = Math.max(radius, Math.hypot(vertices[index] - centre[0], vertices[index + 1] - centre[1]));
    }
  }
  return { centre, radius, minZ: minCorner[2], height: maxCorner[2] - minCorner[2] };
}
