// The body of a function that lists what a reader would see as wrong with a page.
const faults = [];
const all = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
const note = (kind, element) => faults.push(`${kind}: ${(element.alt || element.textContent).trim().slice(0, 50)}`);
const scrolls = (one, axis, side) =>
  /auto|scroll/.test(getComputedStyle(one)["overflow" + axis]) && one["scroll" + side] > one["client" + side];
const column = document.querySelector("article.bd-article").getBoundingClientRect();
const sticksOut = (one) => one.getBoundingClientRect().right > column.right + 1;

if (document.documentElement.scrollWidth > document.documentElement.clientWidth) faults.push("the page scrolls sideways");
for (const one of all("article img")) {
  const frame = one.closest(".ulib-figure");
  const isReachable = frame ? one.offsetWidth <= frame.offsetWidth + 1 || scrolls(frame, "X", "Width") : !sticksOut(one);
  if (!isReachable || !one.naturalWidth) note("figure cut off", one);
  // Labels are drawn at about 13 pixels, and cannot be read under about 8.
  if (frame && one.offsetWidth + 1 < 0.6 * one.naturalWidth) note("labels too small", one);
}
for (const one of all("article table")) {
  if (sticksOut(one) && !scrolls(one.parentElement, "X", "Width")) note("table cut off", one);
}
for (const formula of all("article .math")) {
  const drawn = formula.querySelector("mjx-math");
  if (!drawn) { note("formula not drawn", formula); continue; }
  const tooWide = formula.tagName === "DIV" && drawn.offsetWidth > formula.offsetWidth - 10;
  const hasBar = (one) => scrolls(one, "Y", "Height") || (!tooWide && scrolls(one, "X", "Width"));
  if ([formula, ...formula.querySelectorAll("mjx-container")].some(hasBar)) note("scrollbar on formula", formula);
}

// Contrast as WCAG 2 defines it. A canvas blends the translucent backgrounds.
const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
function luminance(layers) {
  for (const colour of ["white", ...layers]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
  const linear = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
  return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
}
for (const one of all("article :is(p, em, small, summary, td, th, li, .ulib-status, .verdict, .output pre)")) {
  const behind = [];
  for (let at = one; at; at = at.parentElement) behind.unshift(getComputedStyle(at).backgroundColor);
  const pair = [luminance(behind), luminance([...behind, getComputedStyle(one).color])];
  const contrast = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  if (contrast < 4.5) note(`contrast ${contrast.toFixed(1)}`, one);
}
return faults;
