// Shows the photos behind the figures of the photo report. `evidence.py` makes the data and the buttons.
/* global pageData, element, photoCard, thumbnailUrl, copyButton, pagedGallery */
"use strict";
const photos = pageData.photos.map((values) => Object.fromEntries(values.map((value, n) => [pageData.fields[n], value])));
const pathOf = (photo) => pageData.folder + photo.name;

// Return the photos that have one of the listed values in each field of the JSON `query`.
function photosWhere(query) {
  const conditions = Object.entries(JSON.parse(query));
  return photos.filter((photo) => conditions.every(([field, values]) => values.includes(photo[field])));
}

// Return a class's name in bold, followed by its probability.
function answer(name, probability) {
  if (!name) return [element("b", {}, "no answer")];
  return [element("b", {}, name), probability === null ? "" : ` (${(100 * probability).toFixed(1)}%)`];
}

function card(photo) {
  const predicted = pageData.classes[photo.pred];
  const caption = photo.right ? [] : [pageData.classes[photo.label], predicted ? " taken for " : ": "];
  caption.push(...answer(predicted, photo.prob));
  if ("other_pred" in photo) caption.push(element("br"), "other model: ", ...answer(photo.other_pred, photo.other_prob));
  if (pageData.runs.length > 1) caption.push(element("small", {}, `in ${pageData.runs[photo.run]}`));
  return photo.name ? photoCard(pathOf(photo), ...caption) : element("figure", {}, element("figcaption", {}, ...caption));
}

// Open a dialog with these photos. Those that have a thumbnail come first.
function showPhotos(title, chosen) {
  const hasThumbnail = (photo) => Boolean(thumbnailUrl(pathOf(photo)));
  const ordered = chosen.toSorted((a, b) => hasThumbnail(b) - hasThumbnail(a));
  const paths = [...new Set(chosen.filter((photo) => photo.name).map(pathOf))];
  let summary = `${chosen.length.toLocaleString("en")} photo${chosen.length === 1 ? "" : "s"}`;
  if (pageData.isCut) summary += " listed; there may be more";
  const pictured = chosen.filter(hasThumbnail).length;
  if (pictured < chosen.length) summary += `; ${pictured.toLocaleString("en")} with a thumbnail`;

  const close = element("button", { type: "button", autofocus: true }, "Close");
  const header = element("header", {}, element("h2", {}, title), close);
  const copyAll = paths.length > 1 ? copyButton("Copy all paths", () => `${paths.join("\n")}\n`) : "";
  const content = element("div", {}, header, element("p", {}, `${summary}. `, copyAll), pagedGallery(ordered, card));
  const dialog = element("dialog", { ariaLabel: title }, content);
  // The content fills the dialog, so a click on the dialog itself is one on its backdrop.
  dialog.addEventListener("click", ({ target }) => (target === close || target === dialog) && dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-show]");
  if (button) showPhotos(button.title, photosWhere(button.dataset.show));
});

for (const place of document.querySelectorAll("[data-gallery]")) {
  const seen = new Set(); // Several runs may miss the same photo.
  const distinct = photosWhere(place.dataset.gallery).filter(({ name }) => !name || (!seen.has(name) && seen.add(name)));
  place.append(pagedGallery(distinct, card, Number(place.dataset.pageSize)));
}
