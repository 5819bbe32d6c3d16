// Makes each table of buttons one stop for the Tab key. The arrow keys move between its buttons.
"use strict";
const ARROW_STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

// Return the next button from `cell` in a direction. Upwards and downwards, that is the nearest one in the next row
// that has any, so that every button of a sparse matrix can be reached.
function nextButton(cell, [down, right]) {
  const { rows } = cell.closest("table");
  const offset = (button) => button.closest("td").cellIndex - cell.cellIndex;
  const nearest = (buttons) => buttons.toSorted((a, b) => Math.abs(offset(a)) - Math.abs(offset(b)))[0];
  const buttonsOf = (row) => [...row.querySelectorAll("button")];
  if (right) return nearest(buttonsOf(cell.parentElement).filter((button) => offset(button) * right > 0));
  for (let number = cell.parentElement.rowIndex + down; rows[number]; number += down) {
    const button = nearest(buttonsOf(rows[number]));
    if (button) return button;
  }
}

for (const table of document.querySelectorAll("table:has(td button)")) {
  const buttons = table.querySelectorAll("td button");
  let tabStop = buttons[0];
  for (const button of buttons) button.tabIndex = button === tabStop ? 0 : -1;

  table.addEventListener("focusin", ({ target }) => {
    tabStop.tabIndex = -1;
    tabStop = target;
    tabStop.tabIndex = 0;
  });
  table.addEventListener("keydown", (event) => {
    const step = ARROW_STEPS[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const button = nextButton(event.target.closest("td"), step);
    // The headers stay in view, and must not cover the button.
    const corner = table.rows[0].cells[0];
    table.parentElement.style.scrollPadding = `${corner.offsetHeight}px 0 0 ${corner.offsetWidth}px`;
    button?.focus({ preventScroll: true });
    button?.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}
