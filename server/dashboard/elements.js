// Building the page. Whatever users named enters it as text, never as markup.

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const cell = (...children) => element("td", {}, ...children);
export const textCell = (...children) => element("td", { className: "text" }, ...children);
export const button = (label, onclick) => element("button", { type: "button", onclick }, label);
export const note = (text) => element("small", {}, text);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function moment(text) {
  const shown = new Date(text).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  return element("time", { dateTime: text, title: text }, shown);
}

// An equal element stays as it is, with its focus and the selection in it.
export function update(parent, children) {
  children.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

// On a narrow screen a row is a list, in which each cell shows its column's title.
export function labelled(cells, table) {
  const titles = [...table.querySelectorAll("th")].map((title) => title.textContent);
  cells.forEach((each, place) => (each.dataset.label = titles[place]));
  return cells;
}
