// Connects the toolbar, the grid and the viewer. The URL fragment is the ID of the opened file.

import { formatFileCount, getElement } from "./common.js";
import { Grid } from "./grid.js";
import { Library } from "./library.js";
import { ThumbnailQueue } from "./thumbnails.js";
import { Viewer } from "./viewer.js";

const INDEX_POLL_MILLISECONDS = 100;
// Indexing yields to thumbnails, but for no longer than this between two batches.
const MAX_INDEX_DELAY_MILLISECONDS = 2000;
const MIN_REFRESH_INTERVAL_MILLISECONDS = 1000;

class Application {
  #search = getElement("search");
  #grouping = getElement("grouping");
  #sectionMenu = getElement("section");
  #thumbnailQueue = new ThumbnailQueue();
  #grid = new Grid(this.#thumbnailQueue, (file) => this.#navigateToFile(file));
  #library;
  #viewer;
  #sectionTitles = "";

  constructor(library) {
    this.#library = library;
    this.#viewer = new Viewer(library, (offset) => this.#stepFile(offset));
    document.title = `${library.title} – imgcompress`;
    getElement("title").textContent = library.title;
    this.#search.addEventListener("input", () => this.#refreshGrid({ keepsPosition: false }));
    this.#search.addEventListener("keydown", (event) => {
      if (event.key === "Enter" || event.key === "ArrowDown") {
        event.preventDefault();
        this.#grid.focusFile(this.#grid.files[0]);
      }
    });
    this.#grouping.addEventListener("change", () => this.#refreshGrid({ keepsPosition: false }));
    this.#sectionMenu.addEventListener("change", () => this.#grid.scrollToSection(this.#sectionMenu.value));
    // The same section can then be selected again after scrolling.
    this.#sectionMenu.addEventListener("blur", () => (this.#sectionMenu.selectedIndex = 0));
    document.addEventListener("keydown", (event) => {
      if (event.key === "/" && !this.#viewer.file && event.target !== this.#search) {
        event.preventDefault();
        this.#search.select();
      }
    });
    getElement("viewer").addEventListener("close", () => this.#leaveViewer());
    window.addEventListener("popstate", () => this.#applyLocation());
  }

  async start() {
    // The first batch usually has the dates of the first screen, which would otherwise be reordered while it loads.
    const firstFiles = this.#library.listSections("", "directory").flatMap((section) => section.files);
    await this.#library.loadDescriptions(firstFiles);
    this.#refreshGrid({ keepsPosition: false });
    if (this.#library.files.length === 1 && !location.hash) {
      history.replaceState(null, "", `#${this.#library.files[0].id}`);
    }
    this.#applyLocation();
    await this.#indexFiles(firstFiles);
  }

  async #indexFiles(orderedFiles) {
    let refreshTime = performance.now();
    while (this.#library.unindexedFiles.size > 0) {
      const deadline = performance.now() + MAX_INDEX_DELAY_MILLISECONDS;
      while (this.#isDecoding && !this.#search.value && performance.now() < deadline) {
        await new Promise((resolve) => setTimeout(resolve, INDEX_POLL_MILLISECONDS));
      }
      await this.#library.loadDescriptions(orderedFiles);
      if (performance.now() - refreshTime > MIN_REFRESH_INTERVAL_MILLISECONDS) {
        this.#refreshGrid({ keepsPosition: true });
        refreshTime = performance.now();
      }
    }
    this.#refreshGrid({ keepsPosition: true });
  }

  get #isDecoding() {
    return this.#thumbnailQueue.isBusy || getElement("stage").ariaBusy === "true";
  }

  #refreshGrid(options) {
    const sections = this.#library.listSections(this.#search.value, this.#grouping.value);
    this.#grid.showSections(sections, options);
    const titles = sections.map((section) => section.title);
    // Replacing the options would close the menu.
    if (JSON.stringify(titles) !== this.#sectionTitles) {
      this.#sectionTitles = JSON.stringify(titles);
      const placeholder = new Option("Go to…");
      placeholder.disabled = true;
      this.#sectionMenu.replaceChildren(placeholder, ...titles.map((title, index) => new Option(title, index)));
      this.#sectionMenu.selectedIndex = 0;
    }
    this.#showStatus();
    this.#showPosition();
  }

  #showStatus() {
    const fileCount = this.#library.files.length;
    const unindexedCount = this.#library.unindexedFiles.size;
    let text = formatFileCount(fileCount);
    if (this.#search.value.trim()) {
      text = `${this.#grid.files.length.toLocaleString("en")} of ${text}`;
    }
    if (unindexedCount > 0) {
      text += `, ${Math.floor(100 - (100 * unindexedCount) / fileCount)}% indexed`;
    }
    getElement("status").textContent = text;
    getElement("status").ariaBusy = unindexedCount > 0;
  }

  #showPosition() {
    this.#viewer.showPosition(this.#grid.files.indexOf(this.#viewer.file), this.#grid.files.length);
  }

  #navigateToFile(file) {
    history.pushState({ isFromGrid: true }, "", `#${file.id}`);
    this.#applyLocation();
  }

  #stepFile(offset) {
    const index = this.#grid.files.indexOf(this.#viewer.file);
    const file = index < 0 ? null : this.#grid.files[index + offset];
    if (file) {
      history.replaceState(history.state, "", `#${file.id}`);
      this.#applyLocation();
    }
  }

  /** Update the history after the user has closed the dialog. */
  #leaveViewer() {
    if (!this.#viewer.file || getElement("viewer").open) {
      return;
    }
    if (history.state?.isFromGrid) {
      history.back();
      return;
    }
    history.replaceState(null, "", location.pathname);
    this.#applyLocation();
  }

  #applyLocation() {
    const file = this.#library.filesById.get(location.hash.slice(1));
    const previousFile = this.#viewer.file;
    this.#thumbnailQueue.setPaused(Boolean(file));
    if (file) {
      this.#viewer.openFile(file);
      this.#showPosition();
    } else if (previousFile) {
      this.#viewer.close();
      this.#grid.focusFile(previousFile);
    }
  }
}

try {
  await new Application(await Library.load()).start();
} catch (error) {
  getElement("status").textContent = error.message;
}
