// The tiles of the grid, and the queue that loads their thumbnails.

import { createElement, decodeImage, fetchResponse, releaseImage } from "./common.js";

// A browser opens six connections to a server. The other two remain available for the opened file and the index.
const MAX_REQUEST_COUNT = 4;
// A decode cannot be interrupted, so less urgent ones leave CPUs free for scrolling and for opening a file.
const MAX_BACKGROUND_REQUEST_COUNT = Math.min(MAX_REQUEST_COUNT, Math.ceil(navigator.hardwareConcurrency / 2));
// A draft with fewer pixels than this fraction of its tile is replaced.
const MIN_DRAFT_SCALE = 0.8;
const MAX_SUFFIX_LENGTH = 8;

/** The button of one file. Its `data-state` is "pending", "draft", "complete", "error" or "file". */
export class Tile {
  constructor(file) {
    this.file = file;
    this.image = null;
    this.minSize = 0; // The first request accepts any draft.
    this.picture = createElement("span", "tile-picture");
    this.element = createElement("button", "tile", this.picture, createElement("span", "tile-name", file.name));
    this.element.type = "button";
    this.element.dataset.id = file.id;
    this.state = file.isImage ? "pending" : "file";
    if (!file.isImage) {
      const suffix = file.name.includes(".") ? file.name.split(".").pop() : "";
      this.picture.append(suffix.slice(0, MAX_SUFFIX_LENGTH).toUpperCase() || "File");
    }
  }

  get state() {
    return this.element.dataset.state;
  }

  set state(value) {
    this.element.dataset.state = value;
  }

  async loadThumbnail(signal) {
    try {
      const response = await fetchResponse(`files/${this.file.id}/thumbnail?min_size=${this.minSize}`, signal);
      const image = await decodeImage(response);
      if (signal.aborted) {
        releaseImage(image);
        return;
      }
      releaseImage(this.image);
      this.image = image;
      this.picture.replaceChildren(image);
      const { naturalWidth, naturalHeight } = image;
      const size = Math.max(naturalWidth, naturalHeight);
      const scale = Math.min(this.picture.clientWidth / naturalWidth, this.picture.clientHeight / naturalHeight);
      this.minSize = Math.ceil(MIN_DRAFT_SCALE * size * scale * devicePixelRatio);
      this.state = response.headers.has("X-Draft") && size < this.minSize ? "draft" : "complete";
    } catch (error) {
      if (!signal.aborted) {
        this.picture.replaceChildren(error.message);
        this.state = "error";
      }
    }
  }
}

export class ThumbnailQueue {
  #visibleTiles = [];
  #nearbyTiles = [];
  #controllersByTile = new Map();
  #isPaused = false;

  /** Whether a visible tile has no image yet. */
  get isBusy() {
    return !this.#isPaused && this.#visibleTiles.some((tile) => tile.state === "pending");
  }

  /** Load the thumbnails of these tiles, and cancel the requests of all others. */
  setTiles(visibleTiles, nearbyTiles) {
    this.#visibleTiles = visibleTiles;
    this.#nearbyTiles = nearbyTiles;
    for (const [tile, controller] of this.#controllersByTile) {
      if (!tile.element.isConnected) {
        controller.abort();
      }
    }
    this.#startRequests();
  }

  setPaused(isPaused) {
    this.#isPaused = isPaused;
    if (isPaused) {
      this.#controllersByTile.forEach((controller) => controller.abort());
    }
    this.#startRequests();
  }

  #startRequests() {
    const candidates = this.#visibleTiles.filter((tile) => tile.state === "pending");
    let maxRequestCount = MAX_REQUEST_COUNT;
    // Nothing else competes for the server until every visible tile has an image.
    if (candidates.length === 0) {
      maxRequestCount = MAX_BACKGROUND_REQUEST_COUNT;
      candidates.push(...this.#visibleTiles.filter((tile) => tile.state === "draft"));
      candidates.push(...this.#nearbyTiles.filter((tile) => tile.state === "pending"));
    }
    for (const tile of candidates) {
      if (this.#isPaused || this.#controllersByTile.size >= maxRequestCount) {
        return;
      }
      if (!this.#controllersByTile.has(tile)) {
        this.#loadTile(tile);
      }
    }
  }

  async #loadTile(tile) {
    const controller = new AbortController();
    this.#controllersByTile.set(tile, controller);
    await tile.loadThumbnail(controller.signal);
    this.#controllersByTile.delete(tile);
    this.#startRequests();
  }
}
