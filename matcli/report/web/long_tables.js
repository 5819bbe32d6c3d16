// Adds a button under each table whose last rows `evidence.css` hides, since thousands of rows are slow to lay out.
/* global element */
"use strict";
for (const table of document.querySelectorAll("table.figures")) {
  const { rows } = table.tBodies[0];
  if (rows[rows.length - 1].checkVisibility()) continue;
  const button = element("button", { type: "button", className: "more" }, `Show all ${rows.length.toLocaleString("en")} rows`);
  button.addEventListener("click", () => {
    const firstHidden = [...rows].find((row) => !row.checkVisibility());
    table.classList.add("whole");
    button.remove();
    firstHidden.querySelector("button")?.focus();
  });
  table.parentElement.after(button);
}
