/** Making and finding elements. A string only ever becomes a text node. */

type Child = Node | string | false;

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<Omit<HTMLElementTagNameMap[Tag], "innerHTML" | "outerHTML">> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== false));
  return element;
}

export function find<Found extends Element = HTMLElement>(selector: string): Found {
  const element = document.querySelector<Found>(selector);
  if (!element) throw new Error(`the page has no ${selector}`);
  return element;
}

export function button(label: string, onclick: () => void, title = ""): HTMLButtonElement {
  return h("button", { type: "button", onclick, title }, label);
}

/** Have the arrow keys, Home and End press the buttons of a row. */
export function pressWithArrows(row: HTMLElement): void {
  row.addEventListener("keydown", (event) => {
    const buttons = [...row.querySelectorAll("button")];
    const here = buttons.indexOf(event.target as HTMLButtonElement);
    const places = { ArrowLeft: here - 1, ArrowRight: here + 1, Home: 0, End: -1 };
    const place = places[event.key as keyof typeof places];
    if (place === undefined || event.altKey) return;
    event.preventDefault();
    const next = buttons.at(place % buttons.length);
    next?.focus();
    next?.click();
  });
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Show a message above the panels, or with none, take it away. */
export function notify(message = ""): void {
  find("#notice").hidden = !message;
  find("#notice span").textContent = message;
}
