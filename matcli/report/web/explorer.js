// Joins the explorer's controls to its plot and its card. `explorer.py` supplies the elements and the data.
/* global byId, pageData, ZoomView, arrowDirection, rememberState, Plot, Tip, isGuessed, isNovel, pathOf */
"use strict";

const MAX_SCALE = 4; // CSS pixels for one unit of the positions, at the highest zoom.
const REACH = { mouse: 10, touch: 24 }; // How far from a dot a pointer may be, in CSS pixels.
const KINDS = {
  all: () => true,
  novel: isNovel,
  familiar: (point) => !isNovel(point),
  guessed: isGuessed,
  unguessed: (point) => !isGuessed(point),
};

const map = byId("map");
const ticks = [...byId("filters").querySelectorAll("input")];
const checkboxes = [byId("with-thumbnails"), byId("with-names"), ...ticks];
const view = new ZoomView([map], draw);
const plot = new Plot(view);
const tip = new Tip(() => {
  choose(undefined);
  map.focus({ preventScroll: true });
});
let emphasised; // The class whose line in the list is being pointed at.

const remember = rememberState(() => ({
  count: pageData.labels.length,
  checked: checkboxes.map((box) => box.checked),
  kind: byId("kind").value,
  search: byId("search").value,
  pinned: tip.isPinned ? tip.point : undefined,
  place: view.place,
}));

function draw() {
  const [withThumbnails, withNames] = checkboxes.map((box) => box.checked);
  plot.draw(view.clearedPen(map), {
    withThumbnails,
    withNames,
    emphasised,
    chosen: tip.isPinned ? tip.point : undefined,
  });
  placeTip();
  remember();
}

function placeTip() {
  if (tip.point === undefined) return;
  const { left, top } = map.getBoundingClientRect();
  const [x, y] = plot.onScreen(tip.point);
  const clamped = (value, limit) => Math.min(Math.max(value, 0), limit);
  tip.place(left + clamped(x, view.width), top + clamped(y, view.height), plot.sideOf(tip.point));
}

// Pin a point's card, or with undefined close it.
function choose(point) {
  tip.show(point, true);
  view.anchor = point === undefined ? null : plot.positionOf(point);
  placeTip();
  view.redraw();
}

// Pin a point's card, and move the view if the point lies outside it.
function goTo(point) {
  if (point === undefined) return;
  choose(point);
  if (!view.contains(...view.anchor)) view.moveTo(...view.anchor);
}

function applyFilters() {
  const isOfKind = KINDS[byId("kind").value];
  const words = byId("search").value.trim().toLowerCase();
  const isFound = (point) => !words || pathOf(point).toLowerCase().includes(words);
  const isTicked = ticks.map((tick) => tick.checked);
  plot.filter((point) => isTicked[pageData.labels[point]] && isOfKind(point) && isFound(point));
  const [shown, all] = [plot.shown.length, pageData.labels.length].map((count) => count.toLocaleString("en"));
  byId("count").textContent = `${shown} of ${all} photos shown.`;
  if (!plot.shown.includes(tip.point)) choose(undefined);
  view.redraw();
}

function setTicks(isTicked) {
  ticks.forEach((tick, label) => (tick.checked = isTicked(label)));
  applyFilters();
}

// Return the point that an arrow key leads to. In a crowd it skips those very near, which a higher zoom reaches.
function neighbourTowards([right, down]) {
  if (!tip.isPinned || !view.contains(...view.anchor)) return plot.nearest(view.width / 2, view.height / 2);
  const [x, y] = plot.onScreen(tip.point);
  const ahead = (dx, dy) => dx * right + dy * down;
  const isInCone = (dx, dy) => ahead(dx, dy) >= Math.max(Math.abs(dx * down + dy * right), REACH.mouse);
  return plot.nearest(x, y, isInCone) ?? plot.nearest(x, y, (dx, dy) => ahead(dx, dy) > 0);
}

function goToNextPhoto() {
  goTo(plot.shown.find((point) => tip.isPinned && point > tip.point) ?? plot.shown[0]);
}

function emphasise(label) {
  emphasised = label;
  view.redraw();
}

function restore(saved) {
  // The file may have been written again since the state was saved.
  const isValid = saved?.count === pageData.labels.length && saved.checked.length === checkboxes.length;
  if (isValid) {
    checkboxes.forEach((box, index) => (box.checked = saved.checked[index]));
    byId("kind").value = saved.kind;
    byId("kind").value ||= "all";
    byId("search").value = saved.search;
    view.moveTo(...saved.place);
    choose(saved.pinned);
  }
  applyFilters();
}

map.addEventListener("pointermove", (event) => {
  if (tip.isPinned || event.pointerType === "touch") return;
  tip.show(event.buttons ? undefined : plot.pointAt(event.offsetX, event.offsetY, REACH.mouse), false);
  placeTip();
});
for (const type of ["pointerleave", "wheel"]) {
  map.addEventListener(type, () => tip.isPinned || tip.show(undefined), { capture: true, passive: true });
}
map.addEventListener("click", (event) => {
  choose(plot.pointAt(event.offsetX, event.offsetY, REACH[event.pointerType] ?? REACH.touch));
});
map.addEventListener("keydown", (event) => {
  const direction = arrowDirection(event);
  if (!direction || event.shiftKey) return;
  event.preventDefault();
  goTo(neighbourTowards(direction));
});
addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  if (byId("tip").contains(event.target)) map.focus({ preventScroll: true });
  choose(undefined);
});
addEventListener("scroll", placeTip);

for (const [label, line] of [...byId("filters").children].entries()) {
  line.querySelector("button").addEventListener("click", () => setTicks((other) => other === label));
  line.addEventListener(
    "pointerenter",
    (event) => event.pointerType === "mouse" && ticks[label].checked && emphasise(label),
  );
  line.addEventListener("pointerleave", () => emphasise(undefined));
  line.addEventListener("change", () => emphasise(undefined));
}
for (const control of [...checkboxes, byId("kind"), byId("search")]) control.addEventListener("input", applyFilters);
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && goToNextPhoto());
byId("next-photo").addEventListener("click", goToNextPhoto);
byId("toggle").addEventListener("click", () => {
  const areAllTicked = ticks.every((tick) => tick.checked);
  setTicks(() => !areAllTicked);
});

view.setContent(pageData.extent, pageData.extent, MAX_SCALE);
restore(history.state);
