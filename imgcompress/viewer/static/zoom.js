// Zooming and panning of the opened image by wheel, drag, pinch and keyboard.

import { clamp, getElement } from "./common.js";

export const ZOOM_STEP = 1.5;

const MAX_SCALE = 16; // In CSS pixels per image pixel.
const MIN_PIXELATED_SCALE = 2;
const WHEEL_PIXELS_PER_DOUBLING = 300;
const MIN_SWIPE_PIXELS = 60;

export class ZoomController {
  #stage = getElement("stage");
  #image = null;
  #longestSide = 1;
  #zoom = 1; // The magnification relative to the size that fits the stage.
  #center = { x: 0.5, y: 0.5 }; // The point of the image at the center of the stage, as fractions of its size.
  #pointsByPointerId = new Map();
  #swipeStartX = null;
  #onChange;

  /** `onChange` is called after each change of the size, and `onSwipe` with -1 or 1. */
  constructor(onChange, onSwipe) {
    this.#onChange = onChange;
    const stage = this.#stage;
    new ResizeObserver(() => this.zoomBy(1)).observe(stage);
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(2 ** (-event.deltaY / WHEEL_PIXELS_PER_DOUBLING), event);
    });
    stage.addEventListener("dblclick", (event) => {
      if (!event.target.closest("button")) {
        this.toggleActualSize(event);
      }
    });
    stage.addEventListener("pointerdown", (event) => this.#startDrag(event));
    stage.addEventListener("pointermove", (event) => this.#continueDrag(event));
    stage.addEventListener("pointercancel", (event) => this.#pointsByPointerId.delete(event.pointerId));
    stage.addEventListener("pointerup", (event) => {
      const distance = event.clientX - (this.#swipeStartX ?? event.clientX);
      this.#swipeStartX = null;
      this.#pointsByPointerId.delete(event.pointerId);
      if (Math.abs(distance) > MIN_SWIPE_PIXELS) {
        onSwipe(-Math.sign(distance));
      }
    });
    getElement("zoom-in").addEventListener("click", () => this.zoomBy(ZOOM_STEP));
    getElement("zoom-out").addEventListener("click", () => this.zoomBy(1 / ZOOM_STEP));
    getElement("zoom-toggle").addEventListener("click", () => this.toggleActualSize());
  }

  get isZoomed() {
    return this.#zoom > 1;
  }

  /** The length of the longest side that fills the stage, in device pixels. */
  get fittedSize() {
    return Math.ceil(Math.max(1, this.#stage.clientWidth, this.#stage.clientHeight) * devicePixelRatio);
  }

  /** Control `image`, which is null or a scaled copy of an image whose longest side has `longestSide` pixels. */
  setImage(image, longestSide) {
    this.#image = image;
    this.#longestSide = longestSide;
    this.#layOutImage();
  }

  resetZoom() {
    this.#zoom = 1;
  }

  /** Multiply the zoom by `factor`. The point at `clientX` and `clientY`, or else the center, does not move. */
  zoomBy(factor, { clientX, clientY } = {}) {
    if (!this.#isVisible) {
      return;
    }
    const bounds = this.#stage.getBoundingClientRect();
    const offsetX = clientX === undefined ? 0 : clientX - bounds.left - bounds.width / 2;
    const offsetY = clientY === undefined ? 0 : clientY - bounds.top - bounds.height / 2;
    this.#moveCenter(offsetX, offsetY);
    this.#zoom = clamp(this.#zoom * factor, 1, Math.max(2, (MAX_SCALE * this.#zoom) / this.#scale));
    this.panBy(-offsetX, -offsetY);
    this.#onChange();
  }

  toggleActualSize(point) {
    if (this.#image) {
      this.zoomBy(this.isZoomed ? 0 : Math.max(1 / this.#scale, ZOOM_STEP), point);
    }
  }

  /** Move the view by a distance in CSS pixels. */
  panBy(distanceX, distanceY) {
    if (this.#isVisible) {
      this.#moveCenter(distanceX, distanceY);
      this.#layOutImage();
    }
  }

  get #isVisible() {
    return this.#image && this.#stage.clientWidth > 0 && this.#stage.clientHeight > 0;
  }

  get #size() {
    const { naturalWidth, naturalHeight } = this.#image;
    const fitScale = Math.min(this.#stage.clientWidth / naturalWidth, this.#stage.clientHeight / naturalHeight);
    return { width: naturalWidth * fitScale * this.#zoom, height: naturalHeight * fitScale * this.#zoom };
  }

  get #scale() {
    const { width, height } = this.#size;
    return Math.max(width, height) / this.#longestSide;
  }

  #moveCenter(distanceX, distanceY) {
    const { width, height } = this.#size;
    this.#center = { x: this.#center.x + distanceX / width, y: this.#center.y + distanceY / height };
  }

  #layOutImage() {
    getElement("zoom").hidden = !this.#image;
    if (!this.#isVisible) {
      return;
    }
    const { width, height } = this.#size;
    const { clientWidth, clientHeight } = this.#stage;
    const marginX = Math.min(0.5, clientWidth / width / 2);
    const marginY = Math.min(0.5, clientHeight / height / 2);
    this.#center = { x: clamp(this.#center.x, marginX, 1 - marginX), y: clamp(this.#center.y, marginY, 1 - marginY) };
    const left = Math.round(clientWidth / 2 - this.#center.x * width);
    const top = Math.round(clientHeight / 2 - this.#center.y * height);
    this.#image.style.width = `${width}px`;
    this.#image.style.height = `${height}px`;
    this.#image.style.translate = `${left}px ${top}px`;
    this.#image.classList.toggle("magnified", this.#scale >= MIN_PIXELATED_SCALE);
    this.#stage.classList.toggle("zoomed", this.isZoomed);
    getElement("zoom-toggle").textContent = `${Math.round(100 * this.#scale)}%`;
  }

  #startDrag(event) {
    if (event.button !== 0 || event.target.closest("button")) {
      return;
    }
    this.#stage.setPointerCapture(event.pointerId);
    this.#pointsByPointerId.set(event.pointerId, event);
    const isSwipe = event.pointerType === "touch" && this.#pointsByPointerId.size === 1 && !this.isZoomed;
    this.#swipeStartX = isSwipe ? event.clientX : null;
  }

  #continueDrag(event) {
    const previousPoint = this.#pointsByPointerId.get(event.pointerId);
    if (!previousPoint) {
      return;
    }
    this.#pointsByPointerId.set(event.pointerId, event);
    const otherPoint = [...this.#pointsByPointerId.values()].find((point) => point !== event);
    if (!otherPoint) {
      this.panBy(previousPoint.clientX - event.clientX, previousPoint.clientY - event.clientY);
      return;
    }
    const measureSpan = (point) => Math.hypot(point.clientX - otherPoint.clientX, point.clientY - otherPoint.clientY);
    this.zoomBy(measureSpan(event) / Math.max(1, measureSpan(previousPoint)), otherPoint);
  }
}
