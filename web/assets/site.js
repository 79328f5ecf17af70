// Loads what a page needs, and only then: Vega for charts, and the script that sorts tables.

/** The reader's choices live in the page's address, so a link, a reload and Back all keep them. */
const choices = {
  made: new Map(),
  get: (key) => new URL(location).searchParams.getAll(key),
  set(key, values) {
    choices.made.set(key, values);
    const address = new URL(location);
    address.searchParams.delete(key);
    for (const value of values) address.searchParams.append(key, value);
    history.replaceState(null, "", address);
  },
};

// Back from one heading to another leaves the page as it is, so the older address takes the newer choices.
addEventListener("popstate", () => choices.made.forEach((values, key) => choices.set(key, values)));

// Quarto writes the address as it was at loading into each link to a heading, and following one would undo the choices since.
{
  const within = [...document.querySelectorAll('a[href^="#"]')].map((link) => [link, link.getAttribute("href")]);
  addEventListener("DOMContentLoaded", () => within.forEach(([link, heading]) => link.setAttribute("href", heading)));
}

{
  const here = document.currentScript.src;
  const load = (name) => new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src: new URL(name, here), onload, onerror })));

  async function start() {
    if (document.querySelector(".sortable")) await load("sortable.js");
    if (document.querySelector(".chart")) await load("vega.js");
    await load("charts.js");
  }
  start();

  if (location.protocol === "file:") {
    const textContent = "This page is open from a file, where a browser allows no search and no live model. For those, run “make serve” and open the address that it prints.";
    document.querySelector("main").prepend(Object.assign(document.createElement("p"), { className: "from-file", textContent }));
  }
}
