// The sliders and buttons in results. They make no request.
document.addEventListener("input", ({ target }) => {
  target.closest(".comparison")?.style.setProperty("--position", `${target.value}%`);
  target.closest(".frames")?.querySelectorAll(".frame").forEach((frame, index) => {
    frame.hidden = index !== target.valueAsNumber;
  });
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) {
    const code = target.previousElementSibling;
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent); // undefined over HTTP, except on loopback
  }
});
