// Linked pan and zoom for canvases of one size, by mouse, touch and keyboard. `zoom_view.py` has its buttons.
/* global d3, byId */
/* exported ZoomView, arrowDirection */
"use strict";

// Return the x and y that an arrow key points along, or undefined for any other key or with a browser's shortcut.
function arrowDirection(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return undefined;
  return { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
}

// `transform` is d3's, from the content's own units to CSS pixels of a canvas.
class ZoomView {
  transform = d3.zoomIdentity;
  width = 0;
  height = 0;
  anchor = null; // The content's x and y that the page is pointing out, if any.
  #canvases;
  #draw;
  #zoom;
  #content = { width: 1, height: 1, maxScale: 1 };
  #isDrawPending = false;

  // `draw` is called, at most once a frame, when the picture is out of date.
  constructor(canvases, draw) {
    this.#canvases = canvases;
    this.#draw = draw;
    this.#zoom = d3
      .zoom()
      .extent(() => [
        [0, 0],
        [this.width, this.height],
      ])
      .clickDistance(4)
      .filter((event) => this.#takes(event))
      .on("zoom", (event) => this.#follow(event));
    d3.selectAll(canvases).call(this.#zoom);
    const observer = new ResizeObserver(() => this.measure());
    for (const canvas of canvases) {
      observer.observe(canvas);
      canvas.addEventListener("keydown", (event) => this.#onKey(event));
    }
    byId("zoom-in").addEventListener("click", () => this.zoomBy(2));
    byId("zoom-out").addEventListener("click", () => this.zoomBy(1 / 2));
    byId("zoom-fit").addEventListener("click", () => this.fit());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  // The magnification, which is 1 when all the content is in view.
  get zoom() {
    return this.transform.k / this.#zoom.scaleExtent()[0];
  }

  // The content's x and y in the middle of the canvas, and the magnification.
  get place() {
    return [...this.transform.invert([this.width / 2, this.height / 2]), this.zoom];
  }

  // Show all of a new content. At the most, one of its units takes `maxScale` CSS pixels.
  setContent(width, height, maxScale) {
    this.#content = { width, height, maxScale };
    this.#zoom.translateExtent([
      [0, 0],
      [width, height],
    ]);
    this.measure();
    this.fit();
  }

  // Follow a change in the size of the canvases, keeping the place.
  measure() {
    const canvas = this.#canvases.find((candidate) => candidate.clientWidth);
    if (!canvas) return;
    const { place } = this;
    const isFirst = !this.width;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    const fitted = Math.min(this.width / this.#content.width, this.height / this.#content.height);
    this.#zoom.scaleExtent([fitted, Math.max(this.#content.maxScale, 2 * fitted)]);
    if (isFirst) this.fit();
    else this.moveTo(...place);
  }

  fit() {
    this.moveTo(0, 0, 1);
  }

  // Put the content's x and y as near the middle as its edges allow.
  moveTo(x, y, zoom = this.zoom) {
    const selection = d3.select(this.#canvases[0]);
    this.#zoom.scaleTo(selection, zoom * this.#zoom.scaleExtent()[0]);
    this.#zoom.translateTo(selection, x, y);
  }

  // Zoom about `anchor` if that is in view, or else about the middle.
  zoomBy(factor) {
    const isAnchored = this.anchor && this.contains(...this.anchor);
    this.#zoom.scaleBy(d3.select(this.#canvases[0]), factor, isAnchored ? this.transform.apply(this.anchor) : null);
  }

  // Return whether the content's x and y are in view.
  contains(x, y) {
    const [left, top] = this.transform.apply([x, y]);
    return left >= 0 && top >= 0 && left <= this.width && top <= this.height;
  }

  // Ask for a drawing.
  redraw() {
    if (this.#isDrawPending) return;
    this.#isDrawPending = true;
    requestAnimationFrame(() => {
      this.#isDrawPending = false;
      this.#draw();
    });
  }

  // Empty a canvas, and return its context, which draws in CSS pixels at the screen's resolution.
  clearedPen(canvas) {
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    return pen;
  }

  get #isZoomed() {
    return this.zoom > 1.001;
  }

  // While all the content is in view, one finger scrolls the page, so that a phone is not caught on the canvas.
  #takes(event) {
    return event.type === "touchstart" ? this.#isZoomed || event.touches.length > 1 : !event.button;
  }

  #follow({ transform }) {
    if (transform === this.transform) return;
    this.transform = transform;
    const others = this.#canvases.filter((canvas) => d3.zoomTransform(canvas) !== transform);
    d3.selectAll(others).call(this.#zoom.transform, transform);
    for (const canvas of this.#canvases) canvas.classList.toggle("zoomed", this.#isZoomed);
    this.redraw();
  }

  #onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const direction = arrowDirection(event);
    const [x, y] = this.place;
    const stride = this.width / 4 / this.transform.k;
    if (direction && event.shiftKey) this.moveTo(x + direction[0] * stride, y + direction[1] * stride);
    else if (event.key === "+" || event.key === "=") this.zoomBy(2);
    else if (event.key === "-") this.zoomBy(1 / 2);
    else if (event.key === "0") this.fit();
    else return;
    event.preventDefault();
  }
}
