// What the scripts of every page share. `page` in page.py puts this first.
/* exported pageData, element */
"use strict";
const byId = (id) => document.getElementById(id);
const pageData = JSON.parse(byId("page-data").textContent);

// Return a new element with these properties and children. A string among the children stays text.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
