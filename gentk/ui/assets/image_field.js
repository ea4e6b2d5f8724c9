// The value is {id, points, strokes}, in pixels of the original image.
// `root`, `props` and `trigger` are in scope.
const CANVAS_SIZE = 768, MARKER_RADIUS = 16;
const canvas = root.querySelector("canvas"), context = canvas.getContext("2d");
const fileInput = root.querySelector("[type=file]"), message = root.querySelector(".upload-error");
let image = null, points = [], strokes = [], isPainting = false;

function renderCanvas() {
  canvas.hidden = !image;
  if (!image) return;
  const scale = CANVAS_SIZE / Math.max(...image.size);
  [canvas.width, canvas.height] = image.size.map((length) => Math.ceil(length * scale));
  canvas.style.setProperty("--aspect", canvas.width / canvas.height);
  context.imageSmoothingEnabled = scale < 2;
  context.drawImage(image.element, 0, 0, canvas.width, canvas.height);
  const toCanvas = (point) => point.map((coordinate) => (coordinate + 0.5) * scale);
  context.lineCap = context.lineJoin = "round";
  context.strokeStyle = "white";
  for (const stroke of strokes) {
    context.lineWidth = stroke.width * scale;
    context.beginPath();
    context.moveTo(...toCanvas(stroke.points[0]));
    for (const point of stroke.points) context.lineTo(...toCanvas(point));
    context.stroke();
  }
  context.lineWidth = 6;
  context.fillStyle = "#4f46e5";
  for (const point of points) {
    context.beginPath();
    context.arc(...toCanvas(point), MARKER_RADIUS, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }
}

function submitValue() {
  message.hidden = true;
  renderCanvas();
  props.value = structuredClone({ id: image?.id ?? null, points, strokes });
  trigger("input");
}

function selectImage(selected) {
  [image, points, strokes] = [selected, [], []];
  for (const button of root.querySelectorAll(".thumbnails > button")) {
    button.ariaPressed = button === image?.button;
  }
}

function addThumbnail({ id, name, size, uri }) {
  const button = document.createElement("button"), element = new Image();
  const entry = { id, size: [...size], element, button };
  element.onload = renderCanvas;
  element.src = uri;
  element.alt = button.title = name;
  button.append(element);
  button.onclick = () => { selectImage(entry); submitValue(); };
  root.querySelector(".thumbnails").append(button);
  return entry;
}

async function uploadFile(file) {
  if (!file) return;
  try {
    if (file.size > props.max_upload_bytes) {
      throw new Error(`${file.name} exceeds the limit of ${props.max_upload_bytes / 1e6} MB.`);
    }
    const url = `${props.upload_url}?name=${encodeURIComponent(file.name)}`;
    const response = await fetch(url, { method: "POST", body: file });
    const content = await response.json();
    if (!response.ok) throw new Error(content.detail);
    selectImage(addThumbnail(content));
    submitValue();
  } catch (error) {
    message.textContent = error.message;
    message.hidden = false;
  }
  fileInput.value = "";
}

function getPixel(event) {
  const box = canvas.getBoundingClientRect();
  const fractions = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  return image.size.map((length, axis) =>
    Math.min(length - 1, Math.max(0, Math.floor(fractions[axis] * length))));
}

if (props.max_point_count) {
  canvas.onclick = (event) => {
    const [x, y] = getPixel(event), radius = (MARKER_RADIUS * Math.max(...image.size)) / CANVAS_SIZE;
    const others = points.filter((point) => Math.hypot(point[0] - x, point[1] - y) > radius);
    // A point that the model rejected is replaced. A click on a marker removes it.
    const accepted = root.closest(".field").querySelector(".field-error") ? points.slice(0, -1) : points;
    points = others.length < points.length ? others : [...accepted, [x, y]].slice(-props.max_point_count);
    submitValue();
  };
}
if (props.paints_mask) {
  canvas.onpointerdown = (event) => {
    const fraction = root.querySelector(".brush input").valueAsNumber / 100;
    strokes.push({ width: Math.ceil(fraction * Math.max(...image.size)), points: [getPixel(event)] });
    isPainting = true;
    canvas.setPointerCapture(event.pointerId);
    renderCanvas();
  };
  canvas.onpointermove = (event) => {
    if (!isPainting) return;
    strokes.at(-1).points.push(getPixel(event));
    renderCanvas();
  };
  canvas.onlostpointercapture = () => { isPainting = false; submitValue(); };
}
root.querySelector("[data-clear]")?.addEventListener("click", () => {
  selectImage(props.max_point_count || props.paints_mask ? image : null);
  submitValue();
});
fileInput.onchange = () => uploadFile(fileInput.files[0]);
fileInput.parentElement.onkeydown = ({ key }) => key === "Enter" && fileInput.click();
root.ondragover = (event) => event.preventDefault();
root.ondrop = (event) => { event.preventDefault(); uploadFile(event.dataTransfer.files[0]); };

selectImage(props.images.map(addThumbnail).find(({ id }) => id === props.value.id) ?? null);
renderCanvas();
