// The 3D view: a WebGL 2 renderer with an orthographic orbit camera.
"use strict";

/** Angles are in radians. */
const INITIAL_POSE = { azimuth: 0, elevation: 0.7, zoom: 1 };
const [MIN_ZOOM, MAX_ZOOM] = [0.5, 8];
const DRAG_PIXELS_PER_RADIAN = 120;
/** [azimuth change, elevation change, zoom factor] for each key. */
const CAMERA_KEYS = {
  ArrowLeft: [-0.15, 0, 1],
  ArrowRight: [0.15, 0, 1],
  ArrowUp: [0, -0.15, 1],
  ArrowDown: [0, 0.15, 1],
  "+": [0, 0, 1.2],
  "=": [0, 0, 1.2],
  "-": [0, 0, 1 / 1.2],
};

/** Return area-weighted vertex normals. The shader normalises them. */
function computeVertexNormals({ vertices, faces }) {
  const normals = new Float32Array(vertices.length);
  for (let index = 0; index < faces.length; index += 3) {
    const [a, b, c] = [3 * faces[index], 3 * faces[index + 1], 3 * faces[index + 2]];
    for (let axis = 0; axis < 3; axis++) {
      const [u, v] = [(axis + 1) % 3, (axis + 2) % 3];
      const crossProduct =
        (vertices[b + u] - vertices[a + u]) * (vertices[c + v] - vertices[a + v]) -
        (vertices[b + v] - vertices[a + v]) * (vertices[c + u] - vertices[a + u]);
      for (const corner of [a, b, c]) normals[corner + axis] += crossProduct * 1e6; // In mm².
    }
  }
  return normals;
}

class Viewer {
  pose = { ...INITIAL_POSE };
  /** The cross-section plane: the x and y of its unit normal, and its distance from the origin. */
  sectionPlane = [0, 1, 0];
  /** [layer, colour mode] for each visible mesh. */
  #visibleLayers = [];
  #gpuMeshesByLayer = new Map();

  constructor(canvas) {
    this.canvas = canvas;
    this.gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
    if (!this.gl) return;
    this.#compileProgram();
    this.#addEventListeners();
    new ResizeObserver(() => this.requestRender()).observe(canvas);
  }

  /** Release the previous item's buffers, and fit the camera to `bounds`. */
  resetScene(bounds) {
    for (const { vertexArray, buffers } of this.#gpuMeshesByLayer.values()) {
      this.gl.deleteVertexArray(vertexArray);
      for (const buffer of buffers) this.gl.deleteBuffer(buffer);
    }
    this.#gpuMeshesByLayer.clear();
    this.bounds = bounds;
    this.pose = { ...INITIAL_POSE };
    this.setVisibleLayers([]);
  }

  setVisibleLayers(visibleLayers) {
    this.#visibleLayers = visibleLayers;
    this.requestRender();
  }

  /** Schedule one render for the next animation frame. Repeated requests are coalesced. */
  requestRender() {
    if (!this.gl || !this.bounds) return;
    cancelAnimationFrame(this.frameRequestId);
    this.frameRequestId = requestAnimationFrame(() => this.#renderFrame());
  }

  #compileProgram() {
    const { gl } = this;
    this.program = gl.createProgram();
    for (const [shaderType, source] of [
      [gl.VERTEX_SHADER, VERTEX_SHADER],
      [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
    ]) {
      const shader = gl.createShader(shaderType);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.DEPTH_TEST);
  }

  #addEventListeners() {
    const { canvas } = this;
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (buttons) this.#moveCamera(movementX / DRAG_PIXELS_PER_RADIAN, movementY / DRAG_PIXELS_PER_RADIAN, 1);
    };
    canvas.ondblclick = () => {
      this.pose = { ...INITIAL_POSE };
      this.requestRender();
    };
    // The wheel scrolls the page unless the canvas has focus.
    canvas.onwheel = (event) => {
      if (document.activeElement !== canvas) return;
      event.preventDefault();
      this.#moveCamera(0, 0, event.deltaY < 0 ? 1.1 : 1 / 1.1);
    };
    canvas.onkeydown = (event) => {
      const motion = CAMERA_KEYS[event.key];
      if (!motion || !isShortcut(event)) return;
      event.preventDefault();
      this.#moveCamera(...motion);
    };
    // The context can be lost when the computer suspends.
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => {
      this.#gpuMeshesByLayer.clear();
      this.#compileProgram();
      this.requestRender();
    });
  }

  #moveCamera(azimuthChange, elevationChange, zoomFactor) {
    const { pose } = this;
    pose.azimuth += azimuthChange;
    pose.elevation = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, pose.elevation + elevationChange));
    pose.zoom = Math.max(MIN_ZOOM, Math.min(MAX_ZOOM, pose.zoom * zoomFactor));
    this.requestRender();
  }

  #uploadLayer(layer) {
    const { gl } = this;
    const uploadBuffer = (target, data) => {
      const buffer = gl.createBuffer();
      gl.bindBuffer(target, buffer);
      gl.bufferData(target, data, gl.STATIC_DRAW);
      return buffer;
    };
    const vertexArray = gl.createVertexArray();
    gl.bindVertexArray(vertexArray);
    const buffers = [uploadBuffer(gl.ELEMENT_ARRAY_BUFFER, new Uint16Array(layer.faces))];
    // In the order of the vertex shader's attribute locations.
    [layer.vertices, computeVertexNormals(layer), layer.colours, layer.residuals_mm].forEach((values, location) => {
      if (!values) return;
      buffers.push(uploadBuffer(gl.ARRAY_BUFFER, values));
      gl.enableVertexAttribArray(location);
      gl.vertexAttribPointer(location, (3 * values.length) / layer.vertices.length, gl.FLOAT, false, 0, 0);
    });
    this.#gpuMeshesByLayer.set(layer, { vertexArray, buffers });
  }

  #renderFrame() {
    const { gl, canvas, pose, bounds } = this;
    const width = Math.round(canvas.clientWidth * devicePixelRatio);
    const height = Math.round(canvas.clientHeight * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);

    const [cosAzimuth, sinAzimuth] = [Math.cos(pose.azimuth), Math.sin(pose.azimuth)];
    const [cosElevation, sinElevation] = [Math.cos(pose.elevation), Math.sin(pose.elevation)];
    const right = [cosAzimuth, -sinAzimuth, 0];
    const up = [sinElevation * sinAzimuth, sinElevation * cosAzimuth, cosElevation];
    const backward = [-cosElevation * sinAzimuth, -cosElevation * cosAzimuth, sinElevation];
    // Fitted at the initial elevation, so that the scale stays constant while the camera orbits.
    const projectedHalfHeight =
      bounds.radius * Math.sin(INITIAL_POSE.elevation) + (bounds.height / 2) * Math.cos(INITIAL_POSE.elevation);
    const scale = 0.9 * pose.zoom * Math.min(width / bounds.radius, height / projectedHalfHeight);

    const getUniform = (name) => gl.getUniformLocation(this.program, name);
    gl.uniformMatrix3fv(getUniform("worldToView"), true, [...right, ...up, ...backward]);
    gl.uniform3fv(getUniform("centre"), bounds.centre);
    gl.uniform3f(getUniform("scale"), scale / width, scale / height, -1 / (bounds.radius + bounds.height));
    gl.uniform3fv(getUniform("sectionPlane"), this.sectionPlane);
    for (const [layer, colourMode] of this.#visibleLayers) {
      if (!this.#gpuMeshesByLayer.has(layer)) this.#uploadLayer(layer);
      gl.bindVertexArray(this.#gpuMeshesByLayer.get(layer).vertexArray);
      gl.uniform1i(getUniform("colourMode"), COLOUR_MODES[colourMode]);
      gl.drawElements(gl.TRIANGLES, layer.faces.length, gl.UNSIGNED_SHORT, 0);
    }
  }
}
