// Two aids for small screens. book.css has their looks.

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

function markIfItScrolls({ target: frame }) {
  frame.classList.toggle("ulib-scrolls", frame.scrollWidth > frame.clientWidth + 1);
}

addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("article :is(.cell_output, .ulib-findings) img").forEach(enlargeOnTap);
  const observer = new ResizeObserver((changes) => changes.forEach(markIfItScrolls));
  document.querySelectorAll(".ulib-table, .pst-scrollable-table-container").forEach((frame) => observer.observe(frame));
});
