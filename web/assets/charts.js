// Draws each chart, with as many panels in a row as the page has room for.
for (const box of document.querySelectorAll(".chart")) {
  const spec = JSON.parse(box.querySelector("script").textContent);
  const holder = box.appendChild(document.createElement("div"));
  let columns, view;
  const controls = () => [...holder.querySelectorAll("input, select")];
  const remember = async () => {
    await view.runAsync();
    if (controls().length) choices.set(box.dataset.name, controls().map((control) => control.value));
  };
  holder.addEventListener("change", remember);
  holder.addEventListener("click", remember);

  new ResizeObserver(async () => {
    if (!box.clientWidth) return (columns = undefined); // it is another track's, and is drawn anew when chosen
    const room = spec.usermeta?.panel ? Math.floor((box.clientWidth + 20) / spec.usermeta.panel) : 1;
    const fitting = Math.max(1, room === 3 && spec.columns === 4 ? 2 : Math.min(room, spec.columns ?? 1));
    if (fitting === columns) return;
    columns = fitting;
    view?.finalize();
    ({ view } = await vegaEmbed(holder, spec.columns ? { ...spec, columns } : spec, { renderer: "svg", actions: false }));
    const chosen = choices.get(box.dataset.name);
    for (const [i, control] of controls().slice(0, chosen.length).entries()) {
      if (control.options && ![...control.options].some((option) => option.value === chosen[i])) continue;
      control.value = chosen[i];
      for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
      await view.runAsync();
    }
    box.dataset.drawn = "true";
  }).observe(box);
}

// A wide table or listing scrolls by itself, by keyboard too, and the page never does.
for (const table of document.querySelectorAll("main table")) {
  const frame = Object.assign(document.createElement("div"), { className: "scroll", tabIndex: 0 });
  table.replaceWith(frame);
  frame.append(table);
}
for (const cell of document.querySelectorAll("td")) {
  if (["holds", "fails"].includes(cell.textContent)) cell.classList.add(cell.textContent);
}
