// Aids for small screens. book.css has their looks.

const WIDEST_THAT_FITS_A_PHONE = 640;  // pixels as drawn, or 6.7 inches

function enlarge(figure) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "ulib-enlarged" });
  dialog.append(
    Object.assign(document.createElement("button"), { textContent: "Close" }),
    Object.assign(new Image(), { src: figure.src, alt: figure.alt }),
  );
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

function enlargeOnTap(figure) {
  figure.classList.add("ulib-enlarges");
  figure.tabIndex = 0;
  figure.addEventListener("click", (event) => {
    event.preventDefault();  // Sphinx may have wrapped it in a link to its file
    enlarge(figure);
  });
  figure.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();  // or the same key would press Close
    enlarge(figure);
  });
}

// A wide figure scrolls in its frame, since its labels would be unreadable if it shrank to fit.
function putInFrame(figure) {
  const frame = Object.assign(document.createElement("div"), { className: "ulib-figure" });
  figure.replaceWith(frame);
  frame.append(figure);
  const measure = () => {
    frame.style.setProperty("--drawn-width", `${figure.naturalWidth}px`);
    frame.classList.toggle("ulib-wide", figure.naturalWidth > WIDEST_THAT_FITS_A_PHONE);
    markIfItScrolls({ target: frame });
  };
  if (figure.complete) measure();
  else figure.addEventListener("load", measure);
}

function markIfItScrolls({ target: frame }) {
  frame.classList.toggle("ulib-scrolls", frame.scrollWidth > frame.clientWidth + 1);
}

addEventListener("DOMContentLoaded", () => {
  for (const figure of document.querySelectorAll("article :is(.cell_output, .ulib-findings) img")) {
    enlargeOnTap(figure);
    putInFrame(figure);
  }
  const observer = new ResizeObserver((changes) => changes.forEach(markIfItScrolls));
  document.querySelectorAll(".ulib-table, .ulib-figure, .pst-scrollable-table-container")
    .forEach((frame) => observer.observe(frame));
});
