// Intersects meshes with a vertical plane, [normalX, normalY, distance]: its unit normal and distance from the origin.
// Points in the plane have the horizontal coordinate `u` and the height `z`.
"use strict";

const CANDIDATE_PLANE_COUNT = 15;

/** Return one segment for each intersected face. Its ends are {edgeKey, u, z}, with the interior on a fixed side. */
function intersectMesh({ vertices, faces }, [normalX, normalY, distance]) {
  const signedDistances = new Float64Array(vertices.length / 3).map(
    (_, index) => vertices[3 * index] * normalX + vertices[3 * index + 1] * normalY - distance,
  );
  const intersectEdge = (negativeVertex, positiveVertex) => {
    const weight =
      signedDistances[negativeVertex] / (signedDistances[negativeVertex] - signedDistances[positiveVertex]);
    const interpolateAxis = (axis) =>
      vertices[3 * negativeVertex + axis] * (1 - weight) + vertices[3 * positiveVertex + axis] * weight;
    return {
      edgeKey: negativeVertex * 2 ** 16 + positiveVertex,
      u: interpolateAxis(0) * normalY - interpolateAxis(1) * normalX,
      z: interpolateAxis(2),
    };
  };
  const segments = [];
  for (let index = 0; index < faces.length; index += 3) {
    let start, end;
    for (let corner = 0; corner < 3; corner++) {
      const from = faces[index + corner];
      const to = faces[index + ((corner + 1) % 3)];
      if (signedDistances[from] < 0 && signedDistances[to] >= 0) start = intersectEdge(from, to);
      if (signedDistances[from] >= 0 && signedDistances[to] < 0) end = intersectEdge(to, from);
    }
    if (start) segments.push({ start, end });
  }
  return segments;
}

/** Join segments into polylines. A watertight mesh gives closed loops. */
function joinSegments(segments) {
  const unusedByEdge = Map.groupBy(segments, ({ start }) => start.edgeKey);
  const polylines = [];
  for (const unusedSegments of unusedByEdge.values()) {
    while (unusedSegments.length) {
      const polyline = [unusedSegments[0].start];
      for (let segment = unusedSegments.pop(); segment; segment = unusedByEdge.get(segment.end.edgeKey)?.pop()) {
        polyline.push(segment.end);
      }
      polylines.push(polyline);
    }
  }
  return polylines;
}

/** Return the [x, y] about which the plane rotates: the centroid of the layer's largest section normal to y. */
function findSectionPivot(layer) {
  const [minY, maxY] = computeExtent(layer.vertices.filter((_, index) => index % 3 === 1));
  const candidates = Array.from({ length: CANDIDATE_PLANE_COUNT }, (_, index) => {
    const y = minY + ((maxY - minY) * (index + 0.5)) / CANDIDATE_PLANE_COUNT;
    const segments = intersectMesh(layer, [0, 1, y]);
    const trapezoidAreas = segments.map(({ start, end }) => ((end.u - start.u) * (start.z + end.z)) / 2);
    const signedArea = computeSum(trapezoidAreas);
    const x =
      computeSum(segments.map(({ start }, segmentIndex) => start.u * trapezoidAreas[segmentIndex])) / signedArea;
    return { area: Math.abs(signedArea), pivot: [Number.isFinite(x) ? x : 0, y] };
  });
  return candidates.reduce((best, candidate) => (candidate.area > best.area ? candidate : best)).pivot;
}

/** Draw the watertight layers as filled paths and the scan as a line, with equal axis scales and a scale bar. */
function drawCrossSection(svgElement, layers, bounds, plane) {
  const { width, height } = svgElement.getBoundingClientRect();
  const minZ = Math.min(bounds.minZ, 0);
  const pixelsPerM = Math.min((width - 8) / (2 * bounds.radius), (height - 34) / (bounds.minZ + bounds.height - minZ));
  if (!(pixelsPerM > 0)) return;
  const centreU = bounds.centre[0] * plane[1] - bounds.centre[1] * plane[0];
  const toPixelX = (u) => width / 2 + (u - centreU) * pixelsPerM;
  const toPixelY = (z) => height - 28 - (z - minZ) * pixelsPerM;
  const formatPoint = ({ u, z }) => `${toPixelX(u).toFixed(2)},${toPixelY(z).toFixed(2)}`;
  const formatPath = (layer) =>
    joinSegments(intersectMesh(layer, plane))
      .map((polyline) => `M${polyline.map(formatPoint).join(" ")}`)
      .join("");
  const scaleBarMm = roundUpStep((40 / pixelsPerM) * 1000);
  const scaleBarEndX = 1 + (scaleBarMm / 1000) * pixelsPerM;
  const scaleBarPath = `M1,${height - 14} v5 H${scaleBarEndX} v-5`;
  setChildren(
    svgElement,
    createSvg("line", { class: "grid", x2: width, y1: toPixelY(0), y2: toPixelY(0) }),
    ["dish", "plate", "food", "scan"].map(
      (name) => layers[name] && createSvg("path", { class: name, d: formatPath(layers[name]) }),
    ),
    createSvg("path", { id: "scale-bar", class: "axis-line", fill: "none", d: scaleBarPath }),
    createSvg("text", { x: scaleBarEndX + 6, y: height - 7 }, `${scaleBarMm} mm`),
  );
}
