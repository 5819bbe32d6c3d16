// The card that names a photo in the explorer. It follows the pointer until it is pinned.
/* global byId, element, pageData, photoCard, swatch, isGuessed, isNovel, pathOf */
/* exported Tip */
"use strict";

const TIP_MARGIN = 8; // CSS pixels between the card and both its photo and the window's edges.

class Tip {
  point; // The photo that it names, or undefined while it is hidden.
  isPinned = false;
  #box = byId("tip");
  #close = element("button", { type: "button", className: "close", ariaLabel: "Close" }, "×");

  constructor(onClose) {
    this.#close.addEventListener("click", onClose);
  }

  // Name a point, or hide the card if that is undefined.
  show(point, isPinned) {
    this.#box.hidden = point === undefined;
    this.isPinned = isPinned && point !== undefined;
    this.#box.classList.toggle("pinned", this.isPinned);
    if (point !== undefined && point !== this.point) this.#box.replaceChildren(Tip.#card(point), this.#close);
    this.point = point;
  }

  // Put the card beside the square of `side` around x and y in the window, or else below or above it, all in view.
  place(x, y, side) {
    const { clientWidth, clientHeight } = document.documentElement;
    const { offsetWidth: width, offsetHeight: height } = this.#box;
    const gap = side / 2 + TIP_MARGIN;
    const beside = (at, size, room) => [at + gap, at - gap - size].find((start) => start >= 0 && start + size <= room);
    const within = (start, size, room) => Math.max(Math.min(start, room - size - TIP_MARGIN), TIP_MARGIN);
    const left = beside(x, width, clientWidth);
    const top = left === undefined ? beside(y, height, clientHeight) : undefined;
    this.#box.style.left = `${within(left ?? x - width / 2, width, clientWidth)}px`;
    this.#box.style.top = `${within(top ?? y - height / 2, height, clientHeight)}px`;
  }

  static #card(point) {
    const label = pageData.labels[point];
    const name = pageData.classes[label];
    const caption = [element("b", {}, swatch(pageData.colours[label]), isGuessed(point) ? `${name}?` : name)];
    if (isGuessed(point))
      caption.push(element("small", {}, "A guess: it has no label, and this class is the nearest."));
    if (isNovel(point)) {
      const score = pageData.novelty[point];
      caption.push(element("small", { className: "novel" }, score ? `Novel, with a novelty of ${score}` : "Novel"));
    }
    if (pathOf(point)) return photoCard(pathOf(point), ...caption);
    return element("figcaption", {}, ...caption, element("small", {}, `Row ${point + 1} of the table`));
  }
}
