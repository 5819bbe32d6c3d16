// Keeps what a page shows in the browser's history, so that Back and Reload return to it.
// The page's controls have autocomplete="off", or the browser would restore them too, at a time of its own choosing.
/* exported rememberState */
"use strict";

// Return a function to call after each change. It stores what `getState` returns, for `history.state` to give back.
function rememberState(getState) {
  const store = () => history.replaceState(getState(), "");
  let timer;
  // Browsers limit how often the history may change, so a run of changes is stored once.
  const storeSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(store, 200);
  };
  addEventListener("beforeunload", store);
  return storeSoon;
}
