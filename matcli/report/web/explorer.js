// The manifold explorer. `write_explorer` in manifolds.py supplies the elements and the data, colours included.
/* global byId, pageData */
"use strict";
const data = pageData;
const map = byId("map");
const tip = byId("tip");
const atlas = byId("atlas").firstChild; // One image that holds all the thumbnails.
const boxes = [...byId("filters").querySelectorAll("input")];
const slots = new Map(data.shown.map((point, slot) => [point, slot])); // Each thumbnail's place in the atlas.
const TILE = 34; // The side of a framed thumbnail on the map, in CSS pixels.
const HOVER_RADIUS = 10; // In CSS pixels.
const MAX_ZOOM = 500;
let view = { zoom: 1, x: 0, y: 0 }; // The offsets are in widths of the map.
let tiles = []; // The thumbnails on the screen.
let isDrawPending = false;

const onScreen = ([x, y]) => [(x * view.zoom + view.x) * map.clientWidth, (y * view.zoom + view.y) * map.clientWidth];
const isShown = (point) => boxes[data.labels[point]].checked;

// Draw a point's thumbnail with its top left corner at x, y.
function thumbnail(pen, point, x, y, side) {
  const slot = slots.get(point);
  const [column, row] = [slot % data.across, Math.floor(slot / data.across)];
  pen.drawImage(atlas, column * data.side, row * data.side, data.side, data.side, x, y, side, side);
}

// Draw every point as a dot, and over the dots as many thumbnails as fit without overlapping.
function draw() {
  isDrawPending = false;
  map.width = map.height = map.clientWidth * devicePixelRatio;
  const pen = map.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const dot = (position, colour, side) => {
    const [x, y] = onScreen(position);
    pen.fillStyle = colour;
    pen.fillRect(x - side / 2, y - side / 2, side, side);
  };
  data.background.forEach((position) => dot(position, "#c8ccd2", 2));
  const points = [...data.labels.keys()].filter(isShown);
  points.forEach((point) => dot(data.positions[point], data.colours[data.labels[point]], 4));
  byId("count").textContent = `${points.length} of ${data.labels.length} photos shown.`;
  tiles = [];
  for (const point of data.shown.filter(isShown)) {
    const [x, y] = onScreen(data.positions[point]);
    const isOutside = Math.min(x, y) < -TILE || Math.max(x, y) > map.clientWidth + TILE;
    if (isOutside || tiles.some((tile) => Math.abs(tile.x - x) < TILE && Math.abs(tile.y - y) < TILE)) continue;
    tiles.push({ point, x, y });
    dot(data.positions[point], data.colours[data.labels[point]], TILE);
    thumbnail(pen, point, x - TILE / 2 + 2, y - TILE / 2 + 2, TILE - 4);
  }
}

// Ask for a drawing, at most once a frame.
function redraw() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

// Return the point whose thumbnail is under x, y, or else the nearest dot within reach, or else undefined.
function pointAt(x, y) {
  const hovered = tiles.find((tile) => Math.max(Math.abs(tile.x - x), Math.abs(tile.y - y)) <= TILE / 2);
  if (hovered) return hovered.point;
  let nearest;
  let minDistance = HOVER_RADIUS;
  data.positions.forEach((position, point) => {
    const [px, py] = onScreen(position);
    const distance = Math.hypot(px - x, py - y);
    if (distance < minDistance && isShown(point)) {
      nearest = point;
      minDistance = distance;
    }
  });
  return nearest;
}

map.addEventListener("pointermove", (event) => {
  if (event.buttons) {
    view.x += event.movementX / map.clientWidth;
    view.y += event.movementY / map.clientWidth;
    redraw();
  }
  const point = event.buttons ? undefined : pointAt(event.offsetX, event.offsetY);
  tip.hidden = point === undefined;
  if (tip.hidden) return;
  const [picture, label, name] = tip.children;
  picture.hidden = !slots.has(point);
  if (!picture.hidden) thumbnail(picture.getContext("2d"), point, 0, 0, picture.width);
  label.textContent = data.classes[data.labels[point]];
  name.textContent = data.names[point];
  Object.assign(tip.style, { left: `${event.pageX + 16}px`, top: `${event.pageY + 16}px` });
});
map.addEventListener("pointerleave", () => (tip.hidden = true));
map.addEventListener("wheel", (event) => {
  event.preventDefault();
  const zoom = Math.min(Math.max(view.zoom * (event.deltaY < 0 ? 1.25 : 0.8), 1), MAX_ZOOM);
  const factor = zoom / view.zoom;
  const [x, y] = [event.offsetX / map.clientWidth, event.offsetY / map.clientWidth];
  view = { zoom, x: x - (x - view.x) * factor, y: y - (y - view.y) * factor };
  redraw();
}, { passive: false });
map.addEventListener("dblclick", () => {
  view = { zoom: 1, x: 0, y: 0 };
  redraw();
});
byId("filters").addEventListener("change", redraw);
byId("toggle").addEventListener("click", () => {
  const checked = !boxes.every((box) => box.checked);
  boxes.forEach((box) => (box.checked = checked));
  redraw();
});
addEventListener("resize", redraw);
addEventListener("load", draw);
