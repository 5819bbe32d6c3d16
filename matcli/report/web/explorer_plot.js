// Draws the explorer's dots, thumbnails and class names, and finds the photo at a place. A point is a photo's index.
/* global element, pageData, themeColour, thumbnailUrl */
/* exported Plot, isGuessed, isNovel, pathOf */
"use strict";

const [xs, ys] = pageData.positions;
const guessedPoints = new Set(pageData.guessed);
const novelPoints = new Set(pageData.novel);
const isGuessed = (point) => guessedPoints.has(point);
const isNovel = (point) => novelPoints.has(point);
const pathOf = (point) => pageData.folder + pageData.paths[point];
const colourOf = (point) => pageData.colours[pageData.labels[point]];

// These sizes are in CSS pixels.
const MAX_DOT = 9;
const MIN_TILE = 36;
const MAX_TILE = 150;
const FRAME = 3;
const CROWD_CELL = 3;
const NAME_HEIGHT = 17;
const MAX_NAME_LENGTH = 24; // In characters.

class Plot {
  #view;
  #images = new Map(); // By point. Each is decoded when it first comes into view.
  #shown = [];
  #byClass = [];
  #pictured = [];
  #tiles = []; // The points whose thumbnails are on the canvas.

  constructor(view) {
    this.#view = view;
  }

  // The points that the filters let through, in ascending order.
  get shown() {
    return this.#shown;
  }

  // Keep only the points for which `isWanted` is true.
  filter(isWanted) {
    this.#shown = [...pageData.labels.keys()].filter(isWanted);
    this.#byClass = [...Map.groupBy(this.#shown, (point) => pageData.labels[point])];
    this.#pictured = pageData.pictured.filter(isWanted);
    this.#tiles = [];
  }

  // Return a point's x and y in the manifold's own units.
  positionOf(point) {
    return [xs[point], ys[point]];
  }

  // Return a point's x and y on the canvas.
  onScreen(point) {
    return this.#view.transform.apply(this.positionOf(point));
  }

  // The side of a framed thumbnail, which grows with the zoom.
  get tileSide() {
    return Math.min(MIN_TILE * Math.sqrt(this.#view.zoom), MAX_TILE, this.#view.width / 3);
  }

  // Return the side of what is drawn for a point: its thumbnail, or its dot.
  sideOf(point) {
    return this.#tiles.includes(point) ? this.tileSide : this.#dotSide;
  }

  // Return the point whose thumbnail is under x and y on the canvas, or else the nearest dot within `reach`.
  pointAt(x, y, reach) {
    const isUnder = (point) =>
      this.onScreen(point).every((value, axis) => Math.abs(value - [x, y][axis]) <= this.tileSide / 2);
    return this.#tiles.find(isUnder) ?? this.nearest(x, y, (dx, dy) => Math.hypot(dx, dy) <= reach);
  }

  // Return the shown point nearest to x and y on the canvas, among those whose offset from there `isAllowed`.
  nearest(x, y, isAllowed = () => true) {
    const { k, x: left, y: top } = this.#view.transform;
    let nearest;
    let minDistance = Infinity;
    for (const point of this.#shown) {
      const dx = xs[point] * k + left - x;
      const dy = ys[point] * k + top - y;
      const distance = dx * dx + dy * dy;
      if (distance < minDistance && isAllowed(dx, dy)) [nearest, minDistance] = [point, distance];
    }
    return nearest;
  }

  // Draw the plot. `emphasised` is a class that stands out from the rest, and `chosen` a point that is outlined.
  draw(pen, { withThumbnails, withNames, emphasised, chosen }) {
    const theme = {
      text: themeColour("--text"),
      background: themeColour("--background"),
      muted: themeColour("--muted"),
    };
    const isFaded = (label) => emphasised !== undefined && label !== emphasised;
    this.#drawSavedPoints(pen, theme);
    for (const [label, points] of this.#byClass) {
      pen.globalAlpha = isFaded(label) ? 0.1 : 1;
      this.#drawDots(pen, points, theme);
    }
    pen.globalAlpha = 1;
    this.#tiles = withThumbnails
      ? this.#spacedOut(this.#pictured.filter((point) => !isFaded(pageData.labels[point])))
      : [];
    for (const point of this.#tiles) this.#drawTile(pen, point, theme);
    if (withNames)
      this.#drawNames(
        pen,
        this.#byClass.filter(([label]) => !isFaded(label)),
        theme,
      );
    if (chosen === undefined) return;
    if (!this.#tiles.includes(chosen)) this.#drawDots(pen, [chosen], theme); // A thumbnail may have covered it.
    const [x, y] = this.onScreen(chosen);
    const side = this.sideOf(chosen) + 8;
    for (const [strokeStyle, lineWidth] of [
      [theme.background, 5],
      [theme.text, 2],
    ]) {
      Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(x - side / 2, y - side / 2, side, side);
    }
  }

  // Dots are smaller where there are many, and grow with the zoom.
  get #dotSide() {
    const unzoomed = Math.max(this.#view.width / 3 / Math.sqrt(this.#shown.length), CROWD_CELL);
    return Math.round(Math.min(unzoomed * Math.sqrt(this.#view.zoom), MAX_DOT));
  }

  #drawSavedPoints(pen, theme) {
    const { k, x, y } = this.#view.transform;
    const [savedXs, savedYs] = pageData.background;
    Object.assign(pen, { fillStyle: theme.muted, globalAlpha: 0.5 });
    savedXs.forEach((savedX, index) => pen.fillRect(savedX * k + x - 1, savedYs[index] * k + y - 1, 2, 2));
  }

  // Draw the points of one class: as squares, or as triangles if they are novel, and hollow if the class is a guess.
  #drawDots(pen, points, theme) {
    const { transform, width, height } = this.#view;
    const side = this.#dotSide;
    const colour = colourOf(points[0]);
    Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: Math.max(side / 5, 1) });
    const columns = Math.ceil(width / CROWD_CELL) + 1;
    const isFilled = new Uint8Array(columns * (Math.ceil(height / CROWD_CELL) + 1));
    for (const point of points) {
      // Whole pixels are far quicker to fill, and in a crowd one dot is enough for each small cell.
      const left = Math.round(xs[point] * transform.k + transform.x - side / 2);
      const top = Math.round(ys[point] * transform.k + transform.y - side / 2);
      if (left < -side || top < -side || left > width || top > height) continue;
      if (isNovel(point)) {
        this.#drawTriangle(pen, left + side / 2, top + side / 2, side, isGuessed(point) ? theme.background : colour);
        continue;
      }
      const cell = Math.floor(top / CROWD_CELL) * columns + Math.floor(left / CROWD_CELL);
      if (isFilled[cell]) continue;
      isFilled[cell] = 1;
      if (isGuessed(point)) pen.strokeRect(left + 0.5, top + 0.5, side, side);
      else pen.fillRect(left, top, side, side);
    }
  }

  #drawTriangle(pen, x, y, radius, fill) {
    const { fillStyle } = pen;
    pen.beginPath();
    pen.moveTo(x, y - radius);
    pen.lineTo(x + radius, y + radius * 0.7);
    pen.lineTo(x - radius, y + radius * 0.7);
    pen.closePath();
    pen.fillStyle = fill;
    pen.fill();
    pen.stroke();
    pen.fillStyle = fillStyle;
  }

  // Return those of the points in view whose thumbnails overlap no earlier one's. Moving the view changes no choice.
  #spacedOut(points) {
    const { transform, width, height } = this.#view;
    const side = this.tileSide;
    const spacing = (side * 1.15) / transform.k;
    const stride = Math.ceil(pageData.extent / spacing) + 2;
    const neighbours = [-stride, 0, stride].flatMap((offset) => [offset - 1, offset, offset + 1]);
    const taken = new Map(); // By cell of a grid with that spacing, which has room for one.
    for (const point of points) {
      const cell = Math.floor(ys[point] / spacing) * stride + Math.floor(xs[point] / spacing);
      const overlaps = (other) =>
        Math.abs(xs[other] - xs[point]) < spacing && Math.abs(ys[other] - ys[point]) < spacing;
      if (!neighbours.some((offset) => overlaps(taken.get(cell + offset)))) taken.set(cell, point);
    }
    return [...taken.values()].filter((point) => {
      const [x, y] = this.onScreen(point);
      return x > -side && y > -side && x < width + side && y < height + side;
    });
  }

  #drawTile(pen, point, theme) {
    const side = this.tileSide;
    const [left, top] = this.onScreen(point).map((value) => value - side / 2);
    pen.fillStyle = theme.background;
    pen.fillRect(left, top, side, side);
    Object.assign(pen, { strokeStyle: colourOf(point), lineWidth: FRAME });
    pen.setLineDash(isGuessed(point) ? [5, 4] : []);
    pen.strokeRect(left + FRAME / 2, top + FRAME / 2, side - FRAME, side - FRAME);
    pen.setLineDash([]);
    const image = this.#imageOf(point);
    const crop = Math.min(image.naturalWidth, image.naturalHeight);
    const square = [(image.naturalWidth - crop) / 2, (image.naturalHeight - crop) / 2, crop, crop];
    if (crop) pen.drawImage(image, ...square, left + FRAME, top + FRAME, side - 2 * FRAME, side - 2 * FRAME);
    if (!isNovel(point)) return;
    Object.assign(pen, { strokeStyle: theme.background, lineWidth: 1.5 });
    this.#drawTriangle(pen, left + 7, top + 8, 9, theme.text);
  }

  #imageOf(point) {
    if (!this.#images.has(point)) {
      const src = thumbnailUrl(pathOf(point));
      this.#images.set(point, element("img", { onload: () => this.#view.redraw(), src }));
    }
    return this.#images.get(point);
  }

  // Write each class's name near its middle, unless another name is in the way.
  #drawNames(pen, classes, theme) {
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineWidth: 1.5 });
    const written = [];
    for (const [label, points] of classes) {
      const centre = points.includes(pageData.centres[label]) ? pageData.centres[label] : points[0];
      if (!this.#view.contains(...this.positionOf(centre))) continue;
      const name = pageData.classes[label];
      const shortened = name.length > MAX_NAME_LENGTH ? `${name.slice(0, MAX_NAME_LENGTH - 1)}…` : name;
      const text = points.every(isGuessed) ? `${shortened}?` : shortened;
      const width = pen.measureText(text).width + 8;
      const [x, y] = this.onScreen(centre);
      const left = Math.min(Math.max(x - width / 2, 0), this.#view.width - width);
      const top = Math.max(y - this.sideOf(centre) / 2 - NAME_HEIGHT - 2, 0);
      if (written.some((box) => left < box.right && box.left < left + width && Math.abs(box.top - top) < NAME_HEIGHT))
        continue;
      written.push({ left, right: left + width, top });
      Object.assign(pen, { fillStyle: theme.background, strokeStyle: pageData.colours[label] });
      pen.fillRect(left, top, width, NAME_HEIGHT);
      pen.strokeRect(left, top, width, NAME_HEIGHT);
      pen.fillStyle = theme.text;
      pen.fillText(text, left + 4, top + NAME_HEIGHT / 2 + 1);
    }
  }
}
