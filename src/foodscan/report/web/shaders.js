// The 3D view's shaders: Lambertian shading, the residual colour map, and the cross-section plane's outline.
"use strict";

const RESIDUAL_RANGE_MM = 2;
/** A diverging colour map: below the surface, on the surface, and above the surface. */
const RESIDUAL_COLOURS = [
  [33, 102, 172],
  [244, 243, 238],
  [204, 76, 18],
];
const COLOUR_MODES = { vertex: 0, solid: 1, residual: 2 };

const VERTEX_SHADER = `#version 300 es
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec3 normal;
  layout(location = 2) in vec3 colour;
  layout(location = 3) in float residualMm;
  uniform mat3 worldToView;
  uniform vec3 centre, scale, sectionPlane;
  out vec3 viewNormal, vertexColour;
  out float normalisedResidual, planeDistance;
  void main() {
    gl_Position = vec4(worldToView * (position - centre) * scale, 1);
    viewNormal = worldToView * normal;
    vertexColour = colour / 255.0;
    normalisedResidual = residualMm / ${RESIDUAL_RANGE_MM.toFixed(1)};
    planeDistance = dot(position.xy, sectionPlane.xy) - sectionPlane.z;
  }`;
const FRAGMENT_SHADER = `#version 300 es
  precision highp float;
  in vec3 viewNormal, vertexColour;
  in float normalisedResidual, planeDistance;
  uniform int colourMode;
  out vec4 fragmentColour;
  const vec3 COLOUR_MAP[3] = vec3[](${RESIDUAL_COLOURS.map((colour) => `vec3(${colour}) / 255.0`)});
  void main() {
    vec3 albedo = colourMode == ${COLOUR_MODES.solid} ? vec3(0.62, 0.70, 0.77) : vertexColour;
    if (colourMode == ${COLOUR_MODES.residual}) {
      vec3 endColour = normalisedResidual < 0.0 ? COLOUR_MAP[0] : COLOUR_MAP[2];
      albedo = mix(COLOUR_MAP[1], endColour, min(abs(normalisedResidual), 1.0));
    }
    // Uses the normal in place of gl_FrontFacing, because decimation flips a few faces.
    bool isBackFace = normalize(viewNormal).z < -0.3;
    vec3 normal = normalize(isBackFace ? -viewNormal : viewNormal);
    float shading = 0.5 + 0.5 * max(dot(normal, normalize(vec3(-0.35, 0.6, 0.72))), 0.0);
    float lineCoverage = 1.0 - smoothstep(0.0, 1.2 * fwidth(planeDistance) + 1e-9, abs(planeDistance));
    vec3 shadedColour = albedo * shading * (isBackFace ? 0.6 : 1.0);
    fragmentColour = vec4(mix(shadedColour, vec3(0.05, 0.2, 0.25), 0.7 * lineCoverage), 1);
  }`;
