// Puts a place on a map into words: its classes, its coordinates and the scale.
/* global element, pageData, swatch */
/* exported classLabel, className, readoutOf, scaleBar */
"use strict";

const MAX_BAR_WIDTH = 100; // In CSS pixels.
const METRES_PER_DEGREE = 111_000;

const className = (number) => pageData.classes[number - 1];

// Return the swatch and the name of the class with this number.
function classLabel(number) {
  return [swatch(pageData.colours[number - 1]), className(number)];
}

// Return the number of decimals that tell two values `spacing` apart.
const decimalsFor = (spacing) => Math.min(Math.max(Math.ceil(-Math.log10(spacing)) + 1, 0), 10);

// Return the bilinear interpolation of a lattice at `across` and `down`, which run from 0 to 1.
function interpolated(lattice, across, down) {
  const between = (values, share, valueOf) => {
    const position = share * (values.length - 1);
    const before = Math.min(Math.floor(position), values.length - 2);
    return valueOf(values[before]) * (before + 1 - position) + valueOf(values[before + 1]) * (position - before);
  };
  return between(lattice, down, (row) => between(row, across, Number));
}

// Return the coordinates of a pixel's centre as phrases: in pixels, in the map's CRS and in degrees, as far as known.
function coordinatesOf(scene, column, row) {
  const phrases = [`column ${column}, row ${row}`];
  const [x, y] = [column + 0.5, row + 0.5];
  if (scene.transform) {
    const [a, b, c, d, e, f] = scene.transform;
    const decimals = decimalsFor(Math.hypot(a, d));
    const [east, north] = [a * x + b * y + c, d * x + e * y + f].map((value) => value.toFixed(decimals));
    phrases.push(`x ${east}, y ${north}${scene.crs ? ` in ${scene.crs}` : ""}`);
  }
  if (scene.lonlat) {
    const [longitude, latitude] = scene.lonlat.map((lattice) =>
      interpolated(lattice, x / scene.width, y / scene.height),
    );
    const decimals = decimalsFor(scene.pixelMetres / METRES_PER_DEGREE);
    const degrees = (value, signs) => `${Math.abs(value).toFixed(decimals)}° ${signs[value < 0 ? 1 : 0]}`;
    phrases.push(`${degrees(latitude, "NS")}, ${degrees(((longitude + 540) % 360) - 180, "EW")}`);
  }
  return phrases;
}

// Return the elements that describe a cell of a loaded scene.
function readoutOf(scene, column, row) {
  const cell = row * scene.columns + column;
  const side = (title, number, absent) =>
    element("span", {}, `${title}: `, element("b", {}, ...(number ? classLabel(number) : [absent])));
  const parts = [side("Map", scene.mapped[cell], "no class"), side("Truth", scene.truth[cell], "not scored")];
  if (scene.wrongShare?.[cell]) {
    const example = `${className(scene.rareTruth[cell])} taken for ${className(scene.rareMapped[cell])}`;
    parts.push(element("span", {}, `${scene.wrongShare[cell]}% of this cell is wrong, such as ${example}`));
  }
  const middle = (index, length) => Math.min(index * scene.step + (scene.step >> 1), length - 1);
  const phrases = coordinatesOf(scene, middle(column, scene.width), middle(row, scene.height));
  return [...parts, ...phrases.map((phrase) => element("span", {}, phrase))];
}

// Return the `width` in CSS pixels and the `label` of a round length. A pixel is drawn `scale` CSS pixels wide.
function scaleBar(scene, scale) {
  const unitsPerPixel = scene.pixelMetres ?? 1;
  const longest = (MAX_BAR_WIDTH / scale) * unitsPerPixel;
  const power = 10 ** Math.floor(Math.log10(longest));
  const length = Number(([5, 2, 1].find((digit) => digit * power <= longest) * power).toPrecision(1));
  const label = !scene.pixelMetres ? `${length} px` : length >= 1000 ? `${length / 1000} km` : `${length} m`;
  return { width: (length / unitsPerPixel) * scale, label };
}
