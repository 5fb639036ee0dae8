/** The dialog that gives a link. */

import { count, find, messageOf, notify } from "./dom";
import { toFragment } from "./link";
import { store } from "./store";

export function startSharing(): void {
  const dialog = find<HTMLDialogElement>("#sharing");
  const link = find<HTMLInputElement>("#sharing input");
  const status = find("#sharing [role=status]");
  find("#share").onclick = async () => {
    try {
      link.value = new URL(await toFragment(store.work), location.href).href;
      status.textContent = count(link.value.length, "character");
      dialog.showModal();
    } catch (error) {
      notify(`This work does not fit in a link: ${messageOf(error)}.`);
    }
  };
  link.onfocus = () => link.select();
  find("#close").onclick = () => dialog.close();
  find("#copy-link").onclick = async () => {
    try {
      await navigator.clipboard.writeText(link.value);
      status.textContent = "Copied";
    } catch {
      link.focus();
      status.textContent = "The browser refused. Copy the selected text.";
    }
  };
}
