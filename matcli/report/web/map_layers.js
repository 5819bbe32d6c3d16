// Turns a scene's planes into the pictures of the map report. `MapPreview` in map_previews.py describes the planes.
// A selection is null, or { trueClass, mappedClass } for a cell of the matrix, or { anyClass } for a class.
/* global d3, element, pageData, themeColour */
/* exported MARKS, loadScene, markOf, classLayer, MarkLayer */
"use strict";

// What the picture of errors shows. Where cells are drawn as one, the highest wins, so that no error vanishes.
const MARKS = { none: 0, correct: 1, unmapped: 2, added: 3, wrong: 4 };
const MIN_ERROR_OPACITY = 0.7;
const CORRECT_OPACITY = 0.35;
const PLACES_ACROSS = 16;

// Return a scene of the page's data with its planes unpacked and its imagery decoded.
async function loadScene(scene) {
  const text = atob(scene.planes);
  const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const [columns, rows] = [scene.width, scene.height].map((side) => Math.ceil(side / scene.step));
  const plane = (index) => bytes.subarray(index * columns * rows, (index + 1) * columns * rows);
  const [truth, mapped] = [plane(0), plane(1)];
  const [rareTruth, rareMapped, wrongShare] = scene.step > 1 ? [plane(2), plane(3), plane(4)] : [truth, mapped, null];
  const image = scene.imagery && element("img", { src: scene.imagery });
  await image?.decode();
  return { ...scene, columns, rows, truth, mapped, rareTruth, rareMapped, wrongShare, image };
}

// Return the mark of a pixel with these class numbers, where 0 is no class.
function markOf(truth, mapped, selection) {
  if (!truth) return MARKS.none;
  const mark = !mapped ? MARKS.unmapped : truth === mapped ? MARKS.correct : MARKS.wrong;
  if (!selection) return mark;
  if (truth === selection.anyClass) return mark;
  if (mapped === selection.anyClass) return MARKS.added;
  return truth === selection.trueClass && mapped === selection.mappedClass ? mark : MARKS.none;
}

// Return a canvas whose pixels have the colours that `colourAt(index)` gives, as `packedColour` makes them.
function paintedCanvas(width, height, colourAt) {
  const picture = new ImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  for (let index = 0; index < pixels.length; index++) pixels[index] = colourAt(index);
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

// Return a CSS colour as the four bytes of a canvas's pixel, in one number.
function packedColour(colour, opacity = 1) {
  const { r, g, b } = d3.rgb(colour);
  return new Uint32Array(Uint8ClampedArray.of(r, g, b, 255 * opacity).buffer)[0];
}

// Return a canvas of a plane of class numbers in their colours. Given `onlyClass`, the others are left clear.
function classLayer(scene, plane, onlyClass) {
  const palette = Uint32Array.of(0, ...pageData.colours.map((colour) => packedColour(colour)));
  const colourAt = (cell) => (!onlyClass || plane[cell] === onlyClass ? palette[plane[cell]] : 0);
  return paintedCanvas(scene.columns, scene.rows, colourAt);
}

// The marks of a scene under a selection, as a pyramid of levels that each halve the one before.
class MarkLayer {
  #levels;
  #colours;

  constructor(scene, selection) {
    const { columns, rows, truth, mapped, rareTruth, rareMapped, wrongShare } = scene;
    const marks = new Uint8Array(columns * rows);
    const shares = new Uint8Array(marks.length); // The percentage of each cell that is wrong.
    for (let cell = 0; cell < marks.length; cell++) {
      const mark = Math.max(
        markOf(truth[cell], mapped[cell], selection),
        markOf(rareTruth[cell], rareMapped[cell], selection),
      );
      marks[cell] = mark;
      if (mark >= MARKS.added) shares[cell] = wrongShare && !selection ? wrongShare[cell] : 100;
    }
    this.#levels = [{ columns, rows, marks, shares }];
    this.#colours = MarkLayer.#colourTable(selection);
    this.places = MarkLayer.#findPlaces(this.#levels[0], selection ? MARKS.correct : MARKS.wrong);
  }

  // Return the canvas in which each pixel stands for 2 ** depth cells along a side.
  canvas(depth) {
    while (this.#levels.length <= depth) this.#levels.push(MarkLayer.#halved(this.#levels.at(-1)));
    const level = this.#levels[depth];
    const { columns, rows, marks, shares } = level;
    return (level.canvas ??= paintedCanvas(columns, rows, (cell) => this.#colours[marks[cell] * 101 + shares[cell]]));
  }

  // Return the colour for each mark and each share from 0 to 100.
  static #colourTable(selection) {
    const table = new Uint32Array(Object.keys(MARKS).length * 101);
    for (const [name, mark] of Object.entries(MARKS).slice(1)) {
      const colour = themeColour(`--${name}-mark`);
      const minOpacity = mark === MARKS.correct && !selection ? CORRECT_OPACITY : MIN_ERROR_OPACITY;
      for (let share = 0; share <= 100; share++) {
        table[mark * 101 + share] = packedColour(colour, minOpacity + ((1 - minOpacity) * share) / 100);
      }
    }
    return table;
  }

  static #halved(finer) {
    const [columns, rows] = [Math.ceil(finer.columns / 2), Math.ceil(finer.rows / 2)];
    const [marks, shares] = [new Uint8Array(columns * rows), new Uint8Array(columns * rows)];
    for (let row = 0, cell = 0; row < finer.rows; row++) {
      for (let column = 0; column < finer.columns; column++, cell++) {
        const parent = (row >> 1) * columns + (column >> 1);
        marks[parent] = Math.max(marks[parent], finer.marks[cell]);
        shares[parent] += finer.shares[cell] >> 2;
      }
    }
    return { columns, rows, marks, shares };
  }

  // Divide the scene into squares, and return those that have cells of `minMark` or above, the fullest first.
  // Each has their `count`, and the `column` and `row` of the one nearest to its middle.
  static #findPlaces({ columns, rows, marks, shares }, minMark) {
    const side = Math.ceil(Math.max(columns, rows) / PLACES_ACROSS);
    const places = [];
    for (let row = 0, cell = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++, cell++) {
        if (marks[cell] < minMark) continue;
        const square = Math.floor(row / side) * PLACES_ACROSS + Math.floor(column / side);
        const place = (places[square] ??= { count: 0, wrong: 0, distance: Infinity, column, row });
        // An error stands for its square before any correct cell does.
        const distance =
          Math.abs((row % side) - side / 2) + Math.abs((column % side) - side / 2) + (shares[cell] ? 0 : side);
        place.count++;
        place.wrong += shares[cell];
        if (distance < place.distance) Object.assign(place, { distance, column, row });
      }
    }
    return places.filter(Boolean).sort((first, second) => second.wrong - first.wrong || second.count - first.count);
  }
}
