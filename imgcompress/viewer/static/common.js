// Requests and DOM construction. Text from files is only ever inserted as text nodes.

/** Fetch a URL that is relative to the page. Throw an Error with the message of the server if the request fails. */
export async function fetchResponse(url, signal) {
  let response;
  try {
    response = await fetch(url, { signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server has stopped; run imgcompress view again.");
  }
  if (!response.ok) {
    throw new Error(await response.text());
  }
  return response;
}

export async function fetchJson(url, signal) {
  const response = await fetchResponse(url, signal);
  return response.json();
}

/** Return a decoded image element for the body of `response`. */
export async function decodeImage(response) {
  const image = new Image();
  image.alt = "";
  image.draggable = false;
  image.src = URL.createObjectURL(await response.blob());
  try {
    await image.decode();
  } catch (error) {
    releaseImage(image);
    throw error;
  }
  return image;
}

/** Free the data of a result of `decodeImage`. `image` may be null. */
export function releaseImage(image) {
  if (image) {
    URL.revokeObjectURL(image.src);
  }
}

export function createElement(tagName, className, ...children) {
  const element = document.createElement(tagName);
  element.className = className;
  element.append(...children);
  return element;
}

export function getElement(id) {
  return document.getElementById(id);
}

export function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

export function formatFileCount(count) {
  return `${count.toLocaleString("en")} ${count === 1 ? "file" : "files"}`;
}
