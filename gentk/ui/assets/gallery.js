// The value is the list of selected indices. `root`, `props` and `trigger` are in scope.
const buttons = [...root.querySelectorAll(".thumbnails > button")];
let selected = [...props.value];

function renderSelection() {
  buttons.forEach((button, index) => (button.ariaPressed = selected.includes(index)));
  const copies = selected.map((index, position) => {
    const copy = buttons[index].cloneNode(true);
    copy.ariaPressed = null;
    copy.onclick = () => submitSelection(selected.toSpliced(position, 1));
    return copy;
  });
  root.querySelector(".selection").replaceChildren(...copies);
}

function submitSelection(indices) {
  selected = indices.slice(-props.max_count);
  renderSelection();
  props.value = [...selected];
  trigger("input");
}

buttons.forEach((button, index) => (button.onclick = () => submitSelection([...selected, index])));
renderSelection();
