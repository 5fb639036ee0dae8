/** Light or dark: the system's choice, until the user makes another. */

import { find } from "./dom";

const KEY = "rx-playground/theme";

export function startTheme(): void {
  const toggle = find("#theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const show = (isDark: boolean) => {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    toggle.ariaPressed = String(isDark);
  };
  let chosen: string | null = null;
  try {
    chosen = localStorage.getItem(KEY);
  } catch {} // Where storage is forbidden, a choice lasts until the page closes.
  const follow = () => show(chosen ? chosen === "dark" : system.matches);
  system.onchange = follow;
  toggle.onclick = () => {
    chosen = toggle.ariaPressed === "true" ? "light" : "dark";
    follow();
    try {
      localStorage.setItem(KEY, chosen);
    } catch {}
  };
  follow();
}
