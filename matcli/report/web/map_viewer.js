// Chooses the scene and the selection that the map report shows. `map_viewer.py` supplies the elements and the data.
// An element with `data-show` leads here by its other data: a `scene`, a `class`, or a `true` and a `mapped` class.
/* global byId, element, pageData, swatch, rememberState */
/* global MARKS, markOf, loadScene, MapPanes, classLabel, className */
"use strict";

const { scenes } = pageData;
const sceneChoice = byId("scene");
const layoutChoice = byId("layout");
let selection = null; // As map_layers.js describes it.
let loaded = null;

const remember = rememberState(() => ({
  scene: Number(sceneChoice.value),
  selection,
  layout: layoutChoice.value,
  opacity: byId("opacity").value,
  place: panes.view.place,
}));
const panes = new MapPanes(remember);

const formatted = (count) => count.toLocaleString("en");

// Return how many pixels the selection has among `pairs`, which hold a true class, a mapped class and a count each.
function selectedPixels(pairs) {
  return pairs.reduce((sum, [truth, mapped, count]) => sum + (markOf(truth, mapped, selection) ? count : 0), 0);
}

// List all the scenes, or under a selection those that have it, with the most pixels first.
function listScenes(alwaysListed) {
  let listed = scenes.map(({ name, pairs }, index) => ({ name, index, count: selectedPixels(pairs) }));
  if (selection && listed.some(({ count }) => count)) {
    listed = listed.filter(({ count, index }) => count || index === alwaysListed);
    listed.sort((first, second) => second.count - first.count);
  }
  const title = ({ name, index, count }) => (selection ? `${name} (${formatted(count)} px)` : `${index + 1}. ${name}`);
  sceneChoice.replaceChildren(...listed.map((scene) => new Option(title(scene), scene.index)));
  if (alwaysListed !== undefined) sceneChoice.value = alwaysListed;
}

function describeSelection() {
  byId("selection").hidden = !selection;
  if (!selection) return;
  const { anyClass, trueClass, mappedClass } = selection;
  const here = selectedPixels(loaded.pairs);
  const leftOut = selectedPixels(pageData.pairsLeftOut);
  const total = scenes.reduce((sum, { pairs }) => sum + selectedPixels(pairs), leftOut);
  const verb = trueClass === mappedClass ? "mapped as" : "taken for";
  const title = anyClass ? className(anyClass) : `${className(trueClass)} ${verb} ${className(mappedClass)}`;
  const sentences = [
    `: ${formatted(here)} labelled ${here === 1 ? "pixel" : "pixels"}${anyClass ? ", true or mapped" : ""}`,
    total > here ? `, of ${formatted(total)} in all scenes.` : ".",
    leftOut ? ` ${formatted(leftOut)} are in scenes whose pictures are left out.` : "",
    here && !panes.hasPlaces ? " They share their cells with other errors, and cannot be shown at this size." : "",
  ];
  byId("selection").firstChild.replaceChildren(element("b", {}, title), sentences.join(""));
}

function describeColours() {
  const name = selection?.anyClass && className(selection.anyClass);
  const meanings = {
    wrong: name ? `${name} that the map misses` : "Wrong",
    added: `Wrongly mapped as ${name}`,
    correct: "Correct",
    unmapped: "Labelled but unmapped",
  };
  const present = new Set(loaded.pairs.map(([truth, mapped]) => markOf(truth, mapped, selection)));
  const items = Object.entries(meanings).filter(([mark]) => present.has(MARKS[mark]));
  byId("error-key").replaceChildren(
    element("b", {}, "Errors:"),
    ...items.map(([mark, meaning]) => element("span", {}, swatch(`var(--${mark}-mark)`), meaning)),
    element(
      "span",
      {},
      selection ? "No colour: not selected" : "No colour: not scored, since it has no label or was trained on",
    ),
  );
  for (const button of byId("class-key").querySelectorAll("button")) {
    button.ariaPressed = Number(button.value) === selection?.anyClass;
  }
}

function describeScene() {
  const { name, width, height, step, image, imageryNote } = loaded;
  const reduction =
    ` It is reduced to cells of ${step} × ${step} pixels. The map and the truth show one pixel of each cell.` +
    " A cell is marked wrong if any of its pixels is, and more strongly the more of them are.";
  const size = `${name} has ${formatted(width)} × ${formatted(height)} pixels.`;
  byId("scene-notes").textContent = `${size}${step > 1 ? reduction : ""} ${imageryNote}`;
  byId("scene-notes").classList.toggle("notice", !image);
  layoutChoice.querySelector("[value=imagery]").disabled = !image;
  byId("previous-scene").disabled = sceneChoice.selectedIndex === 0;
  byId("next-scene").disabled = sceneChoice.selectedIndex === sceneChoice.length - 1;
}

// Load the chosen scene if need be, and show it.
async function showChosenScene() {
  const index = Number(sceneChoice.value);
  byId("viewer").ariaBusy = true;
  const scene = loaded?.index === index ? loaded : await loadScene({ ...scenes[index], index });
  if (index !== Number(sceneChoice.value)) return; // Another was chosen in the meantime.
  loaded = scene;
  panes.show(scene, selection);
  describeSelection();
  describeColours();
  describeScene();
  byId("viewer").ariaBusy = false;
}

// Show a selection in the scene of this index, or by default in the one that has the most of it.
function select(chosen, sceneIndex) {
  selection = chosen;
  listScenes(sceneIndex);
  return showChosenScene();
}

// Show what a figure elsewhere on the page stands for.
async function showEvidence(chosen, sceneIndex) {
  await select(chosen, sceneIndex);
  panes.view.fit();
  byId("viewer").scrollIntoView();
  byId("panes").querySelector("figure:not([hidden]) canvas").focus({ preventScroll: true });
}

function stepThroughScenes(offset) {
  sceneChoice.selectedIndex += offset;
  showChosenScene();
}

function classButton(number) {
  const button = element("button", { type: "button", value: number }, ...classLabel(number));
  button.addEventListener("click", () =>
    select(selection?.anyClass === number ? null : { anyClass: number }, loaded.index),
  );
  return button;
}

async function start(saved) {
  byId("class-key").append(element("b", {}, "Classes:"), ...pageData.classes.map((_, index) => classButton(index + 1)));
  byId("scene-choice").hidden = scenes.length === 1;
  layoutChoice.value = saved?.layout ?? (matchMedia("(max-width: 40rem)").matches ? "errors" : "all");
  panes.arrange(layoutChoice.value);
  // The file may have been written again since the state was saved.
  const isValid = saved && scenes[saved.scene] && Object.values(saved.selection ?? {}).every(className);
  await (isValid ? select(saved.selection, saved.scene) : select(null, 0));
  if (!isValid) return;
  byId("opacity").value = saved.opacity;
  panes.view.moveTo(...saved.place);
}

document.addEventListener("click", ({ target }) => {
  const data = target.closest("[data-show]")?.dataset;
  if (!data) return;
  const pair = data.true ? { trueClass: Number(data.true), mappedClass: Number(data.mapped) } : null;
  showEvidence(data.class ? { anyClass: Number(data.class) } : pair, data.scene && Number(data.scene));
});
sceneChoice.addEventListener("change", showChosenScene);
layoutChoice.addEventListener("change", () => panes.arrange(layoutChoice.value));
byId("previous-scene").addEventListener("click", () => stepThroughScenes(-1));
byId("next-scene").addEventListener("click", () => stepThroughScenes(1));
byId("selection")
  .querySelector("button")
  .addEventListener("click", () => select(null, loaded.index));
start(history.state);
