// Colours for the pages that draw on a canvas.
/* global element */
/* exported themeColour, swatch */
"use strict";

// Return the colour of a CSS variable in the current theme, in a form that a canvas takes.
function themeColour(name) {
  const probe = document.body.appendChild(element("span"));
  probe.style.color = `var(${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

// Return a small square of a CSS colour.
function swatch(colour) {
  return element("span", { className: "swatch", style: `background:${colour}` });
}
