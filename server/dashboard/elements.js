// Building the page. Whatever users named enters it as text, never as markup.

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const cell = (...children) => element("td", {}, ...children);
export const textCell = (text) => element("td", { className: "text" }, text ?? "");
export const button = (label, onclick) => element("button", { onclick }, label);

const PAGE = 20;
const MOST_ROWS = 1000;

// A table of the newest items. Unchanged rows stay, so that a click or a selection survives.
export class Listing {
  limit = PAGE;
  #rows = new Map();

  constructor(selector, cellsOf, refresh) {
    this.section = find(selector);
    this.cellsOf = cellsOf;
    this.section.querySelector(".more").onclick = () => {
      this.limit = Math.min(this.limit + PAGE, MOST_ROWS);
      refresh();
    };
  }

  show(items, hasMore) {
    const body = this.section.querySelector("tbody");
    const rows = new Map(
      items.map((item) => {
        const key = JSON.stringify(item);
        return [key, this.#rows.get(key) ?? element("tr", {}, ...this.cellsOf(item))];
      }),
    );
    for (const [key, row] of this.#rows) if (!rows.has(key)) row.remove();
    [...rows.values()].forEach((row, n) => {
      if (body.children[n] !== row) body.insertBefore(row, body.children[n] ?? null);
    });
    this.#rows = rows;
    this.section.querySelector("table").hidden = !items.length;
    this.section.querySelector(".empty").hidden = items.length > 0;
    this.section.querySelector(".more").hidden = !hasMore || this.limit === MOST_ROWS;
  }
}
