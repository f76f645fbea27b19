// The dialog that shows one file.

import { createElement, decodeImage, fetchJson, fetchResponse, getElement, releaseImage } from "./common.js";
import { Controls } from "./controls.js";
import { ZOOM_STEP, ZoomController } from "./zoom.js";

const PAN_PIXELS = 100;
const PAN_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Viewer {
  /** The opened file, or null. */
  file = null;

  #dialog = getElement("viewer");
  #stage = getElement("stage");
  #library;
  #controls;
  #zoom;
  #details = null;
  #controller = null; // Cancels the requests for the opened file.
  #image = null;
  #requestedUrl = "";
  #isLoading = false;

  /** `stepFile` is called with -1 or 1 to open an adjacent file. */
  constructor(library, stepFile) {
    this.#library = library;
    this.#controls = new Controls(() => this.#updateView());
    this.#zoom = new ZoomController(() => this.#loadFrames(), stepFile);
    getElement("close").addEventListener("click", () => this.#dialog.close());
    getElement("previous").addEventListener("click", () => stepFile(-1));
    getElement("next").addEventListener("click", () => stepFile(1));
    getElement("auto-contrast").addEventListener("click", () => this.#applyAutoContrast());
    // The listener is on the document, because the focus leaves the dialog if a focused slider is hidden.
    document.addEventListener("keydown", (event) => this.#handleKey(event, stepFile));
  }

  async openFile(file) {
    this.#clearFile();
    this.file = file;
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    getElement("name").textContent = file.name;
    getElement("download-original").href = `files/${file.id}/original`;
    getElement("download-original").hidden = false;
    this.#controls.configure({});
    if (!this.#dialog.open) {
      this.#dialog.showModal();
    }
    this.#stage.ariaBusy = true;
    try {
      if (this.#library.unindexedFiles.has(file)) {
        await this.#library.loadDescriptions([file], 1);
      }
      this.#details = await fetchJson(`files/${file.id}/details`, signal);
    } catch (error) {
      if (!signal.aborted) {
        this.#showMessage(error.message);
        // A copy can be downloaded even if it is not a valid image.
        getElement("download-original").hidden = file.isLrk;
        this.#updateView();
      }
      return;
    }
    if (!file.isImage) {
      this.#showMessage("This file is not an image. Download it to open it.");
    }
    this.#controls.configure(this.#details);
  }

  showPosition(index, count) {
    const isListed = index >= 0;
    getElement("position").textContent = isListed ? `${index + 1} / ${count}` : "";
    getElement("previous").ariaDisabled = index <= 0;
    getElement("next").ariaDisabled = !isListed || index === count - 1;
  }

  close() {
    this.#clearFile();
    this.#dialog.close();
  }

  #clearFile() {
    this.#controller?.abort();
    this.file = null;
    this.#details = null;
    this.#requestedUrl = "";
    this.#isLoading = false;
    this.#zoom.resetZoom();
    this.#showMessage("");
  }

  #showMessage(message) {
    this.#showImage(null);
    getElement("message").textContent = message;
    this.#stage.ariaBusy = false;
  }

  #showImage(image, requestedSize) {
    releaseImage(this.#image);
    this.#image?.remove();
    this.#image = image;
    if (!image) {
      this.#zoom.setImage(null, 1);
      return;
    }
    image.id = "image";
    image.alt = this.file.description?.caption || this.file.name;
    getElement("message").textContent = "";
    this.#stage.prepend(image);
    // The pages of a document can differ in size.
    const imageSize = Math.max(image.naturalWidth, image.naturalHeight);
    this.#zoom.setImage(image, imageSize < requestedSize ? imageSize : this.#details.longestSide);
  }

  #updateView() {
    const { file } = this;
    const { dateTaken = "", camera = "", caption = "", keywords = [] } = file.description ?? {};
    const properties = [
      ["Frame name", this.#details?.frameNames?.[this.#controls.frameIndex]],
      dateTaken ? ["Date taken", dateTaken.replace("T", " ")] : ["Modified", file.modifiedDate.replace("T", " ")],
      ["Camera", camera],
      ["Keywords", keywords.join(", ")],
      ["Directory", file.directory],
      ...(this.#details?.properties ?? []),
    ];
    const elements = properties
      .filter(([, text]) => text)
      .flatMap(([label, text]) => [createElement("dt", "", label), createElement("dd", "", text)]);
    getElement("properties").replaceChildren(...elements);
    getElement("caption").textContent = caption;
    getElement("download-original").textContent = `Download original${this.#details?.isLossy ? " (lossy)" : ""}`;
    getElement("download-jpeg").hidden = !this.#details?.frameCount;
    getElement("download-jpeg").href = `files/${file.id}/jpeg?${this.#controls.createQuery()}`;
    this.#loadFrames();
  }

  /** Load images, one at a time, until the last one matches the controls. Intermediate slider values are skipped. */
  async #loadFrames() {
    if (this.#isLoading || !this.#details?.frameCount) {
      return;
    }
    const { longestSide } = this.#details;
    const size = this.#zoom.isZoomed ? longestSide : Math.min(longestSide, this.#zoom.fittedSize);
    const url = `files/${this.file.id}/frame?${this.#controls.createQuery()}&size=${size}`;
    const isCurrent = url === this.#requestedUrl;
    this.#stage.ariaBusy = !isCurrent;
    if (isCurrent) {
      return;
    }
    const { signal } = this.#controller;
    this.#requestedUrl = url;
    this.#isLoading = true;
    try {
      const image = await decodeImage(await fetchResponse(url, signal));
      if (signal.aborted) {
        releaseImage(image);
        return;
      }
      this.#showImage(image, size);
    } catch (error) {
      if (signal.aborted) {
        return;
      }
      this.#showMessage(error.message);
    }
    this.#isLoading = false;
    this.#loadFrames();
  }

  async #applyAutoContrast() {
    const { signal } = this.#controller;
    const url = `files/${this.file.id}/contrast?${this.#controls.createQuery()}`;
    try {
      this.#controls.setContrast(await fetchJson(url, signal));
    } catch (error) {
      if (!signal.aborted) {
        this.#showMessage(error.message);
      }
    }
  }

  #handleKey(event, stepFile) {
    if (!this.file || event.ctrlKey || event.altKey || event.metaKey) {
      return;
    }
    const direction = PAN_DIRECTIONS[event.key];
    if (direction && event.target.matches("input")) {
      return;
    }
    const actionsByKey = {
      ArrowLeft: () => stepFile(-1),
      ArrowRight: () => stepFile(1),
      ArrowUp: () => this.#controls.stepFrame(-1),
      ArrowDown: () => this.#controls.stepFrame(1),
      "+": () => this.#zoom.zoomBy(ZOOM_STEP),
      "=": () => this.#zoom.zoomBy(ZOOM_STEP),
      "-": () => this.#zoom.zoomBy(1 / ZOOM_STEP),
      0: () => this.#zoom.toggleActualSize(),
    };
    if (direction && event.shiftKey) {
      this.#zoom.panBy(PAN_PIXELS * direction[0], PAN_PIXELS * direction[1]);
    } else if (event.key in actionsByKey) {
      actionsByKey[event.key]();
    } else {
      return;
    }
    event.preventDefault();
  }
}
