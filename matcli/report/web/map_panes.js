// The linked pictures of one scene in the map report, and the cursor whose classes are read out.
/* global byId, ZoomView, arrowDirection, themeColour, classLayer, MarkLayer, readoutOf, scaleBar */
/* exported MapPanes */
"use strict";

const MAX_CELL_SIDE = 48; // In CSS pixels, at the highest zoom.
const KEY_STRIDE = 8; // CSS pixels that an arrow key moves the cursor, or else one cell.
const MAX_RINGED_CELLS = 200; // So few marked cells are hard to find without rings around them.
const PLACE_ZOOM = 8;
const MARK_STRENGTH = 1.5; // How much more opaque the errors are than the classes.

class MapPanes {
  #figures = [...byId("panes").children];
  #scene; // What `loadScene` returned.
  #selection = null;
  #layers = {}; // By pane. Each is made when it is first drawn.
  #cursor = null; // The column and the row of a cell.
  #placeIndex = -1;
  #outlineColours = [themeColour("--halo"), themeColour("--outline")];

  // `onDraw` is called after each drawing.
  constructor(onDraw) {
    const canvases = this.#figures.map((figure) => figure.querySelector("canvas"));
    this.view = new ZoomView(canvases, () => {
      if (!this.#scene) return;
      this.#draw();
      onDraw();
    });
    for (const canvas of canvases) {
      canvas.addEventListener("pointermove", (event) => event.pointerType === "mouse" && this.#pointAt(event));
      canvas.addEventListener("click", (event) => this.#pointAt(event));
      canvas.addEventListener("keydown", (event) => this.#onKey(event));
    }
    byId("opacity").addEventListener("input", () => this.view.redraw());
    byId("next-place").addEventListener("click", () => this.#goToNextPlace());
  }

  // Show a loaded scene under a selection. The zoom stays if the scene does.
  show(scene, selection) {
    const isNew = scene !== this.#scene;
    this.#scene = scene;
    this.#selection = selection;
    this.#layers = { errors: new MarkLayer(scene, selection) };
    this.#placeIndex = -1;
    if (isNew) {
      byId("panes").style.setProperty("--aspect", Math.min(Math.max(scene.width / scene.height, 0.6), 2));
      this.view.setContent(scene.width, scene.height, MAX_CELL_SIDE / scene.step);
      this.#setCursor(null);
    }
    byId("next-place").textContent = selection ? "Next place" : "Next error";
    byId("next-place").disabled = !this.hasPlaces;
    byId("opacity").disabled = !scene.image;
    this.view.redraw();
  }

  // Whether any cell has the selection, or without one an error.
  get hasPlaces() {
    return this.#layers.errors.places.length > 0;
  }

  // Show one pane by its name, or with "all" the map, the truth and the errors side by side.
  arrange(layout) {
    byId("panes").dataset.layout = layout;
    for (const figure of this.#figures) {
      figure.hidden = layout === "all" ? figure.dataset.pane === "imagery" : figure.dataset.pane !== layout;
    }
    this.view.measure();
    this.view.redraw();
  }

  // How strongly the classes cover the imagery, from 0 to 1.
  get #opacity() {
    return this.#scene.image ? byId("opacity").value / 100 : 1;
  }

  #goToNextPlace() {
    const { places } = this.#layers.errors;
    const { column, row } = places[++this.#placeIndex % places.length];
    this.#setCursor([column, row]);
    this.view.moveTo(...this.view.anchor, Math.max(this.view.zoom, PLACE_ZOOM));
  }

  #centreOf([column, row]) {
    return [(column + 0.5) * this.#scene.step, (row + 0.5) * this.#scene.step];
  }

  #cellAt([x, y]) {
    return [Math.floor(x / this.#scene.step), Math.floor(y / this.#scene.step)];
  }

  #setCursor(cell) {
    this.#cursor = cell;
    this.view.anchor = cell && this.#centreOf(cell);
    byId("readout").replaceChildren(
      ...(cell ? readoutOf(this.#scene, ...cell) : ["Point at a pixel to read its classes."]),
    );
    this.view.redraw();
  }

  #pointAt({ offsetX, offsetY }) {
    if (!this.#scene) return;
    const [column, row] = this.#cellAt(this.view.transform.invert([offsetX, offsetY]));
    if (column >= 0 && row >= 0 && column < this.#scene.columns && row < this.#scene.rows)
      this.#setCursor([column, row]);
  }

  #onKey(event) {
    const direction = arrowDirection(event);
    if (!direction || event.shiftKey || !this.#scene) return;
    event.preventDefault();
    const { view } = this;
    if (!this.#cursor || !view.contains(...view.anchor)) return this.#setCursor(this.#cellAt(view.place));
    const { step, columns, rows } = this.#scene;
    const stride = Math.max(Math.round(KEY_STRIDE / (view.transform.k * step)), 1);
    const moved = (axis, count) => Math.min(Math.max(this.#cursor[axis] + direction[axis] * stride, 0), count - 1);
    this.#setCursor([moved(0, columns), moved(1, rows)]);
    if (!view.contains(...view.anchor)) view.moveTo(...view.anchor);
  }

  #draw() {
    const bar = scaleBar(this.#scene, this.view.transform.k);
    for (const figure of this.#figures.filter(({ hidden }) => !hidden)) {
      const pen = this.view.clearedPen(figure.querySelector("canvas"));
      const { pane } = figure.dataset;
      if (this.#scene.image) this.#drawCells(pen, this.#scene.image);
      if (pane === "errors") this.#drawMarks(pen);
      else if (pane !== "imagery") this.#drawClasses(pen, pane);
      if (this.#cursor) this.#drawCursor(pen);
      Object.assign(figure.querySelector(".scale"), { textContent: bar.label }).style.width = `${bar.width}px`;
    }
  }

  // Draw a picture in which each pixel stands for `cells` x `cells` of the scene's.
  #drawCells(pen, picture, cells = 1) {
    const { k, x, y } = this.view.transform;
    const { step, width, height } = this.#scene;
    const side = step * cells;
    pen.imageSmoothingEnabled = k * side < 1;
    pen.imageSmoothingQuality = "medium";
    pen.drawImage(picture, 0, 0, width / side, height / side, x, y, width * k, height * k);
  }

  #drawClasses(pen, pane) {
    const scene = this.#scene;
    const { anyClass, trueClass, mappedClass } = this.#selection ?? {};
    const [plane, onlyClass] = pane === "map" ? [scene.mapped, mappedClass] : [scene.truth, trueClass];
    this.#layers[pane] ??= classLayer(scene, plane, anyClass ?? onlyClass);
    pen.globalAlpha = this.#opacity;
    this.#drawCells(pen, this.#layers[pane]);
    pen.globalAlpha = 1;
  }

  #drawMarks(pen) {
    const { k, x, y } = this.view.transform;
    const { step, width, height, image } = this.#scene;
    if (image) {
      // The imagery turns grey, so that a red roof is not taken for an error.
      pen.globalCompositeOperation = "saturation";
      pen.fillRect(x, y, width * k, height * k);
      pen.globalCompositeOperation = "source-over";
    }
    const marks = this.#layers.errors;
    // The finest level whose pixels are nearly a CSS pixel wide, since the canvas would blur smaller errors away.
    const depth = Math.max(Math.ceil(-Math.log2(k * step) - 0.25), 0);
    pen.globalAlpha = Math.min(this.#opacity * MARK_STRENGTH, 1);
    this.#drawCells(pen, marks.canvas(depth), 2 ** depth);
    pen.globalAlpha = 1;
    if (marks.places.reduce((sum, { count }) => sum + count, 0) > MAX_RINGED_CELLS) return;
    for (const { column, row } of marks.places) {
      const [left, top] = this.view.transform.apply(this.#centreOf([column, row]));
      pen.beginPath();
      pen.arc(left, top, 9 + k * step, 0, 2 * Math.PI);
      this.#strokeWithHalo(pen);
    }
  }

  #drawCursor(pen) {
    const [x, y] = this.view.transform.apply(this.view.anchor);
    const side = Math.max(this.view.transform.k * this.#scene.step, 7) + 2;
    pen.beginPath();
    pen.rect(x - side / 2, y - side / 2, side, side);
    this.#strokeWithHalo(pen);
  }

  #strokeWithHalo(pen) {
    for (const [index, strokeStyle] of this.#outlineColours.entries()) {
      Object.assign(pen, { strokeStyle, lineWidth: index ? 1.5 : 3.5 }).stroke();
    }
  }
}
