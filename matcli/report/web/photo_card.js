// Photos as cards with a thumbnail and a path to copy. `thumbnails.py` makes `pageData.thumbnails`.
/* global pageData, element */
/* exported photoCard, thumbnailUrl, copyButton, pagedGallery */
"use strict";

// Return a button that copies what `getText` returns. Where the browser forbids that, it offers the text instead.
function copyButton(label, getText) {
  const button = element("button", { type: "button", className: "copy", ariaLive: "polite" }, label);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(getText());
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = label), 1500);
    } catch {
      prompt("Copy this text:", getText());
    }
  });
  return button;
}

// Return a path without the folder that all the photos share.
function shortPath(path) {
  const { folder } = pageData.thumbnails;
  return path.startsWith(folder) ? path.slice(folder.length) : path;
}

// Return a photo's thumbnail as a URL. That is null if the photo is missing, and undefined if it was left out.
function thumbnailUrl(path) {
  const { urls } = pageData.thumbnails;
  return Object.hasOwn(urls, shortPath(path)) ? urls[shortPath(path)] : undefined;
}

// Return a photo's thumbnail, or a box that says why it has none.
function thumbnail(path, name) {
  const url = thumbnailUrl(path);
  if (url) return element("img", { src: url, alt: name });
  const reason = url === null ? "Photo is missing or unreadable" : "Thumbnail left out to keep the page small";
  return element("div", { className: "missing" }, reason);
}

// Return the card of the photo at `path`. The parts of its caption are elements, or strings that stay text.
function photoCard(path, ...caption) {
  const name = shortPath(path);
  const pathLine = element("small", { className: "path", title: path }, name);
  const copy = copyButton("Copy path", () => path);
  return element("figure", {}, thumbnail(path, name), element("figcaption", {}, ...caption, pathLine), copy);
}

// Return a gallery of `makeCard(item)` for the first items, with a button that adds as many again.
function pagedGallery(items, makeCard, pageSize = 24) {
  const gallery = element("div", { className: "gallery" });
  const more = element("button", { type: "button", className: "more" });
  function addPage() {
    const cards = items.slice(gallery.children.length, gallery.children.length + pageSize).map((item) => makeCard(item));
    gallery.append(...cards);
    const left = items.length - gallery.children.length;
    more.textContent = `Show more (${left.toLocaleString("en")} left)`;
    more.hidden = left === 0;
    return cards;
  }
  // The focus moves to the new cards, so that the keyboard goes on from there.
  more.addEventListener("click", () => addPage()[0].querySelector("button")?.focus());
  addPage();
  return element("div", {}, gallery, more);
}
