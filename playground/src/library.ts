/**
 * Which work is open: an example, a link or a draft.
 *
 * The first edit of an example or a link starts a new draft, so opening one replaces nothing. The
 * address names only what others can open too. The history's entry has the draft and the view.
 */

import { find, h, messageOf, notify } from "./dom";
import { type Draft, drafts, remove, save } from "./drafts";
import { fromFragment } from "./link";
import { manifest } from "./manifest";
import { store } from "./store";
import { asWork, BLANK, type Work } from "./work";

const EXAMPLE = "#example=";
const OUTLOOK = ["view", "step", "entry"] as const; // Changing these is no edit.

interface Opened {
  /** Its value in the menu. */
  id: string;
  title: string;
  work: Work;
  draft?: Draft;
}

const menu = find<HTMLSelectElement>("#menu");
let opened: Opened = { id: "", title: "Untitled", work: BLANK };
let visits = 0;

function example(id: string | undefined): Opened {
  const found = manifest.examples.find((each) => each.id === id);
  if (!found) throw new Error("there is no such example");
  return { id: EXAMPLE + id, title: found.title, work: asWork(found.work) };
}

function ownWork(): Opened {
  const all = drafts();
  const draft = all.find(({ id }) => id === history.state?.draft) ?? all[0];
  return draft ? { ...draft, draft } : example(manifest.examples[0]?.id);
}

async function addressed(fragment: string): Promise<Opened> {
  if (!fragment) return ownWork();
  if (fragment.startsWith(EXAMPLE)) return example(fragment.slice(EXAMPLE.length));
  return { id: fragment, title: "From a link", work: await fromFragment(fragment) };
}

async function open(): Promise<void> {
  const visit = ++visits;
  notify();
  const found = await addressed(location.hash).catch((error: unknown) => {
    notify(`This link cannot be opened: ${messageOf(error)}. Your own work is unchanged.`);
    history.replaceState(null, "", location.pathname);
    return ownWork();
  });
  if (visit !== visits) return;
  opened = found;
  store.open({ ...opened.work, ...history.state?.outlook });
  remember();
  showMenu();
}

function go(choice: string): void {
  if (choice.startsWith("#")) history.pushState(null, "", choice);
  else history.pushState({ draft: choice }, "", location.pathname);
  void open();
}

function remember(): void {
  const outlook = Object.fromEntries(OUTLOOK.map((key) => [key, store.work[key]]));
  history.replaceState({ draft: opened.draft?.id, outlook }, "");
}

function keep(): void {
  try {
    const draft = save(store.work, opened.title, opened.draft);
    const isNew = draft.id !== opened.id;
    opened = { ...draft, draft };
    if (!isNew) return;
    history.pushState(null, "", location.pathname);
    remember();
    showMenu();
  } catch (error) {
    notify(`This browser did not save your work, so keep a link to it. ${messageOf(error)}`);
  }
}

function showMenu(): void {
  const time = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  const own = drafts().map((d) => new Option(`${d.title} · yours, ${time.format(d.saved)}`, d.id));
  const examples = manifest.examples.map(({ id, title }) => new Option(title, EXAMPLE + id));
  const isListed = [...own, ...examples].some((option) => option.value === opened.id);
  menu.replaceChildren(
    ...(isListed ? [] : [new Option(opened.title, opened.id)]),
    ...(own.length ? [h("optgroup", { label: "Your work" }, ...own)] : []),
    h("optgroup", { label: "Examples from the tutorials" }, ...examples),
  );
  menu.value = opened.id;
  find("#delete").hidden = !opened.draft;
}

export function startLibrary(): Promise<void> {
  store.listen((event) => {
    if (event.kind !== "changed") return;
    const keys = Object.keys(event.patch);
    const looks = OUTLOOK.filter((key) => keys.includes(key));
    if (looks.length < keys.length) keep();
    if (looks.length) remember();
  });
  menu.onchange = () => go(menu.value);
  find("#new").onclick = () => {
    opened = { id: "", title: "Untitled", work: BLANK };
    store.open(BLANK);
    keep();
  };
  find("#delete").onclick = () => {
    if (!opened.draft || !confirm(`Delete your work “${opened.title}”?`)) return;
    remove(opened.draft);
    go("");
    menu.focus();
  };
  addEventListener("popstate", open);
  addEventListener("storage", showMenu);
  return open();
}
